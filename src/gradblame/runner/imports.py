"""Sharing one import system with the program, without its noticing."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_DEPENDENCIES = {"click", "jinja2", "libcst", "markdown_it", "markupsafe", "pygments", "pygraphviz", "rich"}
# For the program's folder, the names there that gradblame may also need.
_clashes: dict[str, set[str]] = {}


def give_way_to(folder: str) -> None:
    """Forget the modules that gradblame loaded and of which `folder` has its own, such as a `click.py`."""
    with suppress(OSError):
        names = {entry.removesuffix(".py") for entry in os.listdir(folder)}
        names &= _DEPENDENCIES | (sys.stdlib_module_names - {"encodings"})
        if clashes := {name for name in names if _is_replaced(name, os.path.join(folder, name))}:
            _clashes[folder] = clashes
            _take_out(clashes)


@contextmanager
def own_imports() -> Iterator[None]:
    """Hide the program's modules that clash with ours, so that gradblame gets the real ones."""
    if not _clashes:
        yield
        return
    names = set().union(*_clashes.values())
    theirs, path = _take_out(names), sys.path
    sys.path = [entry for entry in path if entry not in _clashes]
    try:
        yield
    finally:
        sys.path = path
        _take_out(names)
        sys.modules.update(theirs)


def _is_replaced(name: str, stem: str) -> bool:
    origin = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None)
    is_there = os.path.isfile(f"{stem}.py") or os.path.isfile(os.path.join(stem, "__init__.py"))
    return is_there and origin not in ("built-in", "frozen")


def _take_out(names: set[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}


def after_torch(callback: Callable[[], None]) -> None:
    """Call back once torch is imported. Importing it ourselves would come before the script sets its variables."""
    if "torch" in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _Finder(callback))


class _Finder:
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._loading = 0
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Our own modules count too: where one of them imports torch, the callback can't use it until it is whole.
        if (name != "torch" and not name.startswith("gradblame.")) or name in self._asking:
            return None
        self._asking.add(name)
        try:
            found = (finder.find_spec(name, path, target) for finder in list(sys.meta_path))
            spec = next(filter(None, found), None)
        finally:
            self._asking.remove(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def load(self, loader: Any, module: ModuleType) -> None:
        self._loading += 1
        try:
            loader.exec_module(module)
        finally:
            self._loading -= 1
        if not self._loading and "torch" in sys.modules and self in sys.meta_path:
            sys.meta_path.remove(self)
            self._callback()


class _Loader:
    """Stands in for the real loader until the module is run. Libraries find torch's spec without importing it."""

    def __init__(self, loader: object, finder: _Finder) -> None:
        self._loader = loader
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._finder.load(self._loader, module)
