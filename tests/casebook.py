"""Reads tests/cases, whose README gives the format. `python tests/casebook.py NAME FOLDER` writes one out."""

from __future__ import annotations

import ast
import json
import re
import sys
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "cases"
_HEADER = re.compile(r'r?"""(?P<text>.*?)"""\n\n?', re.DOTALL)
_SECTION = re.compile(r"#== (?P<broken>\S+)(?: -> (?P<fixed>\S+))?")
_MENDED = re.compile(r"(?P<indent> *)#\+ ?(?P<code>.*)")
_LABELLED = re.compile(r"(?P<code>.*?)(?:  )?#: (?P<labels>[a-z ]+)")
_LABELS = {"broken", "blame", "shows"}
_KEYS = {"error", "names", "never_says", "other_flags", "other_losses", "requires", "also", "own_process"}


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    kind: str | None
    """None for a healthy case, which has no broken.py."""
    files: dict[str, str]
    truth: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.kind or 'healthy'}/{self.name}"

    @property
    def level(self) -> str:
        """The lowest level that looks for this kind of fault."""
        return "deep" if self.kind == "wrong-backward" else "normal"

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
        mended, labelled = _MENDED.fullmatch(line), _LABELLED.fullmatch(line)
        labels = set(labelled["labels"].split()) if labelled else set()
        if labels - _LABELS or (broken == fixed and (mended or "broken" in labels)):
            raise ValueError(f"an unknown label, or a mend in a file that has one version: {line.strip()}")
        if mended:
            files[fixed].append(mended["indent"] + mended["code"])
            continue
        for name in {broken} if "broken" in labels else {broken, fixed}:
            files[name].append(labelled["code"] if labelled else line)
        for label in labels - {"broken"}:
            truth.setdefault(label, []).append(f"{broken}:{len(files[broken])}")
    return {name: "\n".join(lines).rstrip("\n") + "\n" for name, lines in files.items()}


@cache
def load(path: Path) -> Case:
    kind = None if path.parent.name == "healthy" else path.parent.name
    text = path.read_text(encoding="utf-8")
    try:
        if not (header := _HEADER.match(text)):
            raise ValueError("it must open with a docstring")
        truth = _read_header(header["text"], kind)
        files = _read_body(text[header.end() :], truth)
        if kind and "blame" not in truth:
            raise ValueError("no line is labelled `#: blame`")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return Case(path.stem, kind, files, truth)


def all_cases() -> list[Case]:
    return [load(path) for path in sorted(FOLDER.glob("*/*.py"))]


def case_named(name: str) -> Case:
    paths = list(FOLDER.glob(f"*/{name}.py"))
    if len(paths) != 1:
        raise LookupError(f"{len(paths)} cases are named {name}")
    return load(paths[0])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python tests/casebook.py NAME FOLDER")
    print(case_named(sys.argv[1]).write(Path(sys.argv[2])))
