"""Whose code a file is. Blame only ever falls on the user's."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Sequence
from enum import Enum
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_TYPED_BY_HAND = ("<stdin", "<ipython-input", "<python-input", "<console", "<timed ")


class Owner(Enum):
    USER = "user"
    LIBRARY = "library"
    # PyTorch, the standard library, generated code and gradblame: never worth an event.
    PLUMBING = "plumbing"


class Ownership:
    """Sorts files by owner, given the `libraries` setting and the script that was started."""

    def __init__(self, libraries: Sequence[str] = (), script: str | None = None) -> None:
        self._libraries = list(libraries)
        self._script = Path(script).resolve() if script else None
        self._project = [Path.cwd().resolve(), *([self._script.parent] if self._script else [])]
        self._known: dict[str, Owner] = {}

    def of(self, filename: str) -> Owner:
        owner = self._known.get(filename)
        if owner is None:
            owner = self._known[filename] = self._judge(filename)
        return owner

    def _judge(self, filename: str) -> Owner:
        if filename.startswith("<") or not filename:
            return Owner.USER if filename.startswith(_TYPED_BY_HAND) else Owner.PLUMBING
        path = Path(os.path.realpath(self._project[0] / filename))
        if path == self._script:
            return Owner.USER
        if any(path.is_relative_to(folder) for folder in _plumbing_folders()):
            return Owner.PLUMBING
        if any(part.startswith("torchinductor_") for part in path.parts):
            return Owner.PLUMBING
        # Some installers fill site-packages with links into their cache.
        if not {"site-packages", "dist-packages"}.isdisjoint((*path.parts, *Path(filename).parts)):
            return Owner.LIBRARY
        if any(path.is_relative_to(Path(sysconfig.get_path(name)).resolve()) for name in ("stdlib", "scripts")):
            return Owner.PLUMBING
        if any(_matches(path, glob) for glob in self._libraries) or self._installed_elsewhere(path):
            return Owner.LIBRARY
        return Owner.USER

    def _installed_elsewhere(self, path: Path) -> bool:
        """Whether pip put the file outside site-packages: with `--target`, or as an editable install."""
        for folder in {Path(entry).resolve() for entry in sys.path if isinstance(entry, str)}:
            if path.is_relative_to(folder) and path.relative_to(folder).as_posix() in _installed_in(folder):
                return True
        # People install their own project as editable too.
        return any(
            path.is_relative_to(root) and not any(folder.is_relative_to(root) for folder in self._project)
            for root in _editable_roots()
        )


def _matches(path: Path, glob: str) -> bool:
    glob = glob.rstrip("/")
    return any(fnmatch(path.as_posix(), pattern) for pattern in (glob, f"*/{glob}", f"{glob}/*", f"*/{glob}/*"))


def _plumbing_folders() -> list[Path]:
    torch_file = getattr(sys.modules.get("torch"), "__file__", None)
    return [Path(PACKAGE_FOLDER).resolve(), *([Path(torch_file).resolve().parent] if torch_file else [])]


def _read_each(folder: Path, pattern: str) -> list[str]:
    try:
        return [file.read_text(errors="replace") for file in folder.glob(pattern)]
    except OSError:
        return []


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    records = _read_each(folder, "*.dist-info/RECORD")
    return frozenset(row.rsplit(",", 2)[0] for record in records for row in record.splitlines())


@cache
def _editable_roots() -> tuple[Path, ...]:
    import json
    from urllib.parse import unquote, urlparse

    folders = [Path(entry) for entry in sys.path if str(entry).endswith(("site-packages", "dist-packages"))]
    roots = []
    for text in (text for folder in folders for text in _read_each(folder, "*.dist-info/direct_url.json")):
        try:
            origin = json.loads(text)
            if origin["dir_info"]["editable"]:
                roots.append(Path(unquote(urlparse(origin["url"]).path)).resolve())
        except (ValueError, KeyError, TypeError):
            continue
    return tuple(roots)
