"""If the program has its own `click.py` or `json.py`, it gets that one, and gradblame still gets the real one."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType

_DEPENDENCIES = {"click", "jinja2", "libcst", "markdown_it", "markupsafe", "psutil", "pygments", "pygraphviz", "rich"}
# For the program's folder, the names there that gradblame may also need.
_clashes: dict[str, set[str]] = {}


def give_way_to(folder: str) -> None:
    """Remove from `sys.modules` each module of ours for which `folder` has one of the same name."""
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
