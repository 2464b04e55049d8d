"""Acting on a module once the program imports it, without importing it first."""

from __future__ import annotations

import sys

# Not imported from `typing`, which is slow: every Python process of a job imports this module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class AfterImport:
    """Calls back once, as soon as the named module has been executed; at once if it has been already.

    If it is imported by a submodule of the package `not_during`, the call waits for that import to end too.
    """

    def __init__(self, name: str, callback: Callable[[ModuleType], object], not_during: str = "") -> None:
        self._name = name
        self._not_during = f"{not_during}."
        self._active = 0
        self._callback = callback
        self._searching = False
        self._cancelled = False
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def cancel(self) -> None:
        self._cancelled = True
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (name != self._name and not name.startswith(self._not_during)) or self._searching:
            return None
        self._searching = True
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec, self._run)  # type: ignore[assignment]
        return spec

    def _run(self, loader: Any, module: ModuleType) -> None:
        self._active += 1
        try:
            loader.exec_module(module)
        finally:
            self._active -= 1
        if not self._active and not self._cancelled and self._name in sys.modules:
            self.cancel()
            self._callback(sys.modules[self._name])


class _Loader:
    """Stands in for the real loader until the module runs, which then sees only the real one."""

    def __init__(self, spec: ModuleSpec, run: Callable[[Any, ModuleType], None]) -> None:
        self._spec = spec
        self._real: Any = spec.loader
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._run(self._real, module)
