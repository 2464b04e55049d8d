"""Reads tests/cases, whose README gives the format. `python tests/casebook.py NAME FOLDER` writes one out."""

from __future__ import annotations

import ast
import json
import re
import sys
import tomllib
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

FOLDER = Path(__file__).parent / "cases"
_HEADER = re.compile(r'r?"""(?P<text>.*?)"""\n\n?', re.DOTALL)
_SECTION = re.compile(r"#== (?P<broken>\S+)(?: -> (?P<fixed>\S+))?")
_ADDED = re.compile(r"(?P<indent> *)#\+ ?(?P<code>.*)")
_SPELLING = re.compile(r" *#\| (?P<code>.*)")
_CODE = re.compile(r"(?P<before> *(?:#\+ )?).*?(?P<labels>  #: [a-z ]+)?")
_LABELLED = re.compile(r"(?P<code>.*?)(?:  )?#: (?P<labels>[a-z ]+)")
_LABELS = {"broken", "blame", "shows", "light"}
_KEYS = {
    *("error", "severity", "step", "names", "remedy", "advises", "says", "never_says", "also", "needs_focus"),
    *("notes", "deep_notes", "levels", "other_flags", "other_losses", "requires", "torch", "own_process"),
}


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    kind: str | None
    """None for a healthy case, which has no broken.py."""
    files: dict[str, str]
    truth: dict[str, Any]
    spelling: int = 1
    """From 1. A file with `#|` lines holds several cases: NAME, NAME.2 and so on."""

    def __str__(self) -> str:
        return f"{self.kind or 'healthy'}/{self.name}"

    @property
    def levels(self) -> list[str]:
        """Those at which the fault must be found."""
        return self.truth.get("levels", ["deep" if self.kind == "wrong-backward" else "normal"])

    @property
    def level(self) -> str:
        return self.levels[0]

    @property
    def can_run(self) -> bool:
        releases = SpecifierSet(self.truth.get("torch", ""), prereleases=True)
        return _torch_version() in releases and all(map(find_spec, self.truth["requires"]))

    def is_library(self, file: str) -> bool:
        """Whether the case's settings, or its record of installed files, make one of its files a library's."""
        settings = tomllib.loads(self.files.get("pyproject.toml", "")).get("tool", {}).get("gradblame", {})
        installed = "".join(text for name, text in self.files.items() if name.endswith("/RECORD"))
        globs = [*settings.get("libraries", ()), *(f"{folder}/*" for folder in settings.get("libraries", ()))]
        return f"{file},," in installed or any(fnmatch(file, glob) for glob in globs)

    def write(self, folder: Path) -> Path:
        """As broken.py, fixed.py, the files beside them and truth.json."""
        for name, text in {**self.files, "truth.json": json.dumps(self.truth, indent=2) + "\n"}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        return folder

    def statement(self, file: str, line: int | str) -> tuple[str, int]:
        """Where the innermost statement on a line starts. A label stands for its whole statement."""
        statements = [node for node in ast.walk(ast.parse(self.files.get(file, ""))) if isinstance(node, ast.stmt)]
        starts = [node.lineno for node in statements if node.lineno <= int(line) <= node.end_lineno]
        return file, max(starts, default=int(line))

    def labelled(self, label: str) -> set[tuple[str, int]]:
        return {self.statement(*place.rsplit(":", 1)) for place in self.truth.get(label, ())}


@cache
def _torch_version() -> str:
    return version("torch")


def _read_header(text: str, kind: str | None) -> dict[str, Any]:
    paragraphs = text.strip().split("\n\n")
    keys = tomllib.loads(paragraphs.pop()) if re.match(r"\w+ = ", paragraphs[-1]) else {}
    if unknown := keys.keys() - _KEYS:
        raise ValueError(f"unknown keys {sorted(unknown)}")
    words = " ".join(" ".join(paragraphs).split())
    if kind is None:
        return {"family": None, "why_fine": words, "requires": [], **keys}
    cause, _, repair = words.partition(" Repair: ")
    symptom = "crash" if "error" in keys else "silent"
    defaults = {"error": None, "names": [], "requires": []}
    return {"family": kind, "symptom": symptom, "cause": cause, "repair": repair, **defaults, **keys}


def _read_body(body: str, truth: dict[str, Any]) -> dict[str, str]:
    """Adds the labelled lines to `truth`."""
    broken, fixed = "broken.py" if truth["family"] else "fixed.py", "fixed.py"
    files: dict[str, list[str]] = {broken: [], fixed: []}
    for line in body.splitlines():
        if section := _SECTION.fullmatch(line):
            broken, fixed = section["broken"], section["fixed"] or section["broken"]
            files |= {broken: [], fixed: []}
            continue
        added, labelled = _ADDED.fullmatch(line), _LABELLED.fullmatch(line)
        labels = set(labelled["labels"].split()) if labelled else set()
        if labels - _LABELS or (broken == fixed and (added or "broken" in labels)):
            raise ValueError(f"an unknown label, or a repair in a file that has one version: {line.strip()}")
        if added:
            files[fixed].append(added["indent"] + added["code"])
            continue
        for name in {broken} if "broken" in labels else {broken, fixed}:
            files[name].append(labelled["code"] if labelled else line)
        for label in labels - {"broken"}:
            truth.setdefault(label, []).append(f"{broken}:{len(files[broken])}")
    return {name: "\n".join(lines).rstrip("\n") + "\n" for name, lines in files.items()}


def _spellings(body: str) -> list[str]:
    """The body as it stands, then with the first `#|` line in place of each line that has some, and so on."""
    choices: list[list[str]] = []
    for line in body.splitlines():
        if other := _SPELLING.fullmatch(line):
            first = _CODE.fullmatch(choices[-1][0])
            choices[-1].append(first["before"] + other["code"] + (first["labels"] or ""))
        else:
            choices.append([line])
    count = max(map(len, choices))
    if any(len(lines) not in (1, count) for lines in choices):
        raise ValueError("the lines that have `#|` spellings must all have the same number of them")
    return ["\n".join(lines[number % len(lines)] for lines in choices) for number in range(count)]


@cache
def load_spellings(path: Path) -> list[Case]:
    kind = None if path.parent.name == "healthy" else path.parent.name
    text, cases = path.read_text(encoding="utf-8"), []
    try:
        if not (header := _HEADER.match(text)):
            raise ValueError("it must open with a docstring")
        for number, body in enumerate(_spellings(text[header.end() :]), 1):
            truth = _read_header(header["text"], kind)
            files = _read_body(body, truth)
            if kind and "blame" not in truth:
                raise ValueError("no line is labelled `#: blame`")
            cases.append(Case(path.stem if number == 1 else f"{path.stem}.{number}", kind, files, truth, number))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return cases


def load(path: Path) -> Case:
    return load_spellings(path)[0]


def all_cases() -> list[Case]:
    return [case for path in sorted(FOLDER.glob("*/*.py")) for case in load_spellings(path)]


def first_spellings() -> list[Case]:
    """One case for each file, for the sweeps that cost too much to repeat for each spelling."""
    return [case for case in all_cases() if case.spelling == 1]


def correct_cases() -> list[Case]:
    """One case for each correct program. Spellings of a fault often have the same repair."""
    programs: dict[str, Case] = {}
    for case in all_cases():
        programs.setdefault("".join(text for name, text in case.files.items() if name != "broken.py"), case)
    return list(programs.values())


def case_named(name: str) -> Case:
    stem, _, number = name.partition(".")
    paths = list(FOLDER.glob(f"*/{stem}.py"))
    if len(paths) != 1:
        raise LookupError(f"{len(paths)} cases are named {name}")
    return load_spellings(paths[0])[int(number or 1) - 1]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python tests/casebook.py NAME FOLDER")
    print(case_named(sys.argv[1]).write(Path(sys.argv[2])))
