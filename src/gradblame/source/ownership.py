"""Whether a file is the user's, a library's or PyTorch's. A finding blames only the user's lines."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from fnmatch import fnmatch
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path

from gradblame.source.libraries import LIBRARIES

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_TYPED_BY_HAND = ("<stdin", "<ipython-input", "<python-input", "<console", "<timed ")
_SITE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_FRAMEWORKS = re.compile("|".join(f"/{each.framework_files}" for each in LIBRARIES if each.framework_files))


class Owner(Enum):
    USER = "user"
    LIBRARY = "library"
    # A library that runs the user's training loop. A finding skips its lines.
    FRAMEWORK = "framework"
    # PyTorch, the standard library, generated code and gradblame. A finding never shows these.
    PLUMBING = "plumbing"


class Ownership:
    """Sorts files by owner, given the `libraries` setting and the script that was started."""

    def __init__(self, libraries: Sequence[str] = (), script: str | None = None) -> None:
        self._libraries = list(libraries)
        self._script = Path(script).resolve() if script else None
        self._folder = Path.cwd().resolve()
        self._known: dict[str, Owner] = {}

    def of(self, filename: str) -> Owner:
        owner = self._known.get(filename)
        if owner is None:
            owner = self._known[filename] = self._judge(filename)
        return owner

    def _judge(self, filename: str) -> Owner:
        if filename.startswith("<") or not filename:
            return Owner.USER if filename.startswith(_TYPED_BY_HAND) else Owner.PLUMBING
        # Most files are settled by their names, with no call to the system.
        may_be_script = self._script is not None and filename.endswith(os.sep + self._script.name)
        if not may_be_script and _is_plumbing(filename):
            return Owner.PLUMBING
        path = _resolved(self._folder / filename)
        if path == self._script:
            return Owner.USER
        if _is_plumbing(str(path)):
            return Owner.PLUMBING
        if any(part.startswith("torchinductor_") for part in path.parts):
            return Owner.PLUMBING
        # A library names the code that it generates after its own modules. No file that a user imports has such a name.
        if "." in path.stem and path.stem.partition(".")[0] in sys.modules:
            return Owner.PLUMBING
        # Some installers fill site-packages with links into their cache.
        if not _SITE_FOLDERS.isdisjoint((*path.parts, *Path(filename).parts)):
            return _kind_of_library(filename)
        if any(_matches(path, glob) for glob in self._libraries) or _installed_by_pip(path):
            return _kind_of_library(filename)
        return Owner.USER

    def package_of(self, filename: str) -> str:
        """A library file's distribution and version, if they are known: `timm 1.0.9`."""
        path = Path(os.path.abspath(self._folder / filename))
        for folder in path.parents:
            if package := _installed_in(folder).get(path.relative_to(folder).as_posix()):
                return package
            if folder.name in _SITE_FOLDERS:
                return path.relative_to(folder).parts[0].removesuffix(".py")
        packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
        return packages[-1].name if packages else path.stem


def _kind_of_library(filename: str) -> Owner:
    return Owner.FRAMEWORK if _FRAMEWORKS.search(filename) else Owner.LIBRARY


def _installed_by_pip(path: Path) -> bool:
    """Whether `pip install --target` put the file there. The sources of an editable install are the user's."""
    folders = {_resolved(Path(os.path.abspath(entry))) for entry in sys.path if isinstance(entry, str)}
    return any(
        path.is_relative_to(each) and path.relative_to(each).as_posix() in _installed_in(each) for each in folders
    )


def _matches(path: Path, glob: str) -> bool:
    glob = glob.rstrip("/")
    return any(fnmatch(path.as_posix(), pattern) for pattern in (glob, f"*/{glob}", f"{glob}/*", f"*/{glob}/*"))


def _is_plumbing(filename: str) -> bool:
    ours, pythons = _plumbing_folders(getattr(sys.modules.get("torch"), "__file__", None))
    return filename.startswith(ours) or (filename.startswith(pythons) and "-packages" not in filename)


@cache
def _plumbing_folders(torch_file: str | None) -> list[tuple[str, ...]]:
    """gradblame's and PyTorch's, and then Python's, each with and without symbolic links resolved."""
    ours = [Path(PACKAGE_FOLDER)]
    if torch_file:
        ours.append(Path(torch_file).parent)
    pythons = [Path(sysconfig.get_path(name)) for name in ("stdlib", "scripts")]
    return [tuple(f"{way}{os.sep}" for each in group for way in (each, _resolved(each))) for group in (ours, pythons)]


@contextmanager
def _missing_files_ignored() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # An error with no errno is the program's own, such as a TimeoutError from its signal handler.
        if error.errno is None:
            raise


@lru_cache(maxsize=1024)
def _resolved(path: Path) -> Path:
    with _missing_files_ignored():
        return Path(os.path.realpath(path, strict=True))
    return Path(os.path.normpath(path))


@cache
def _installed_in(folder: Path) -> dict[str, str]:
    """The Python files that pip put in a folder, each with its distribution and version."""
    files: dict[str, str] = {}
    with _missing_files_ignored():
        for record in folder.glob("*.dist-info/RECORD"):
            package = " ".join(record.parent.stem.rsplit("-", 1))
            names = (row.rsplit(",", 2)[0] for row in record.read_text(errors="replace").splitlines())
            files.update((name, package) for name in names if name.endswith(".py"))
    return files
