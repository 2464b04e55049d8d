"""An older revision of the program, in a temporary folder. It only reads the repository and the working tree."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gradblame.compare.files import RecordingError
from gradblame.settings import Options

# Larger files that have not changed are linked. Code is copied: Python looks for modules beside a link's target.
_LARGEST_COPY = 1 << 20
_LINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"


def _git(folder: Path, *arguments: str, otherwise: str = "git failed: {said}") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise RecordingError(f"--rev needs git, which cannot be run: {error.strerror}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise RecordingError(otherwise.replace("{said}", said))
    return done.stdout


def _listed(folder: Path, command: str, *arguments: str) -> list[str]:
    return [os.fsdecode(each) for each in _git(folder, command, "-z", *arguments).split(b"\0") if each]


@contextmanager
def at_revision(revision: str, options: Options) -> Iterator[tuple[Options, dict[str, bytes]]]:
    """The options to run it with, and an overlay for what still finds its way to the working tree.

    An editable install does that, and would otherwise mix new code into the old run.
    """
    here = Path.cwd().resolve()
    found = _git(here, "rev-parse", "--show-toplevel", otherwise="--rev needs a git repository: {said}")
    top = Path(os.fsdecode(found).rstrip("\n")).resolve()
    unknown = f"git knows no revision {revision!r}"
    commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", otherwise=unknown)
    with tempfile.TemporaryDirectory(prefix="gradblame-") as temporary:
        copy = Path(temporary).resolve() / top.name
        try:
            overlay = _export(top, commit.decode().strip(), copy)
            folder = copy / here.relative_to(top)
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RecordingError(f"cannot copy {revision} to {temporary}: {error.strerror}") from None

        def moved(word: str) -> str:
            """Paths into the repository follow it, and relative ones out of it must not."""
            path = Path(os.path.normpath(here / word))
            if not word or word == "--" or not os.path.exists(path):
                return word
            path = path.parent.resolve() / path.name
            if not path.is_relative_to(top):
                return str(path)
            return str(copy / path.relative_to(top)) if os.path.isabs(word) else word

        program = tuple(map(moved, options.program))
        script = options.script and str(folder / program[0])
        if script and not os.path.exists(script):
            raise RecordingError(f"{revision} has no {options.program[0]}")
        yield replace(options, program=program, script=script, folder=str(folder)), overlay


def _export(top: Path, commit: str, copy: Path) -> dict[str, bytes]:
    """Files that git doesn't track, such as data, are the working tree's."""
    copy.mkdir(parents=True, exist_ok=True)
    changed = set(_listed(top, "diff-index", "--name-only", "--no-renames", commit, "--"))
    overlay: dict[str, bytes] = {}
    for entry in _listed(top, "ls-tree", "-r", commit):
        facts, _, name = entry.partition("\t")
        mode, _, content = facts.split()
        source, target = top / name, copy / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if mode == _SUBMODULE:
            if (source / ".git").exists():
                overlay |= _export(source, content, target)
        elif mode == _LINK:
            link = os.fsdecode(_git(top, "cat-file", "blob", content))
            leads_to = Path(os.path.normpath(source.parent / link))
            target.symlink_to(link if leads_to.is_relative_to(top) else leads_to)
        elif name in changed or not source.is_file():
            data = _git(top, "cat-file", "--filters", f"--path={name}", content)
            target.write_bytes(data)
            target.chmod(0o755 if mode == _EXECUTABLE else 0o644)
            if source.parent.is_dir() and not source.is_dir() and len(data) <= _LARGEST_COPY:
                overlay[str(source)] = data
        else:
            _bring(source, target)
    for name in _listed(top, "ls-files", "--others", "--directory"):
        source, target = top / name, copy / name
        if source.name != "__pycache__" and not os.path.lexists(target) and not target.parent.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            _bring(source, target)
    if (top / ".git").exists():
        # For programs that log their commit. The sandbox keeps them from writing there.
        (copy / ".git").symlink_to(top / ".git")
    return overlay


def _bring(source: Path, target: Path) -> None:
    if source.is_file() and os.access(source, os.R_OK) and source.stat().st_size <= _LARGEST_COPY:
        shutil.copy(source, target)
    else:
        target.symlink_to(source)
