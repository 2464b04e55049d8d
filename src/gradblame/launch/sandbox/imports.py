"""What a trial changes at import: edited sources are loaded, and libraries that open files in C are redirected."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Literal

from gradblame.compat.imports import AfterImport
from gradblame.launch.sandbox.redirect import Redirected, is_path, rebind
from gradblame.launch.sandbox.shadow import Shadow


@dataclass(frozen=True)
class _Native:
    """A function that hands one of its arguments to C as a path."""

    name: str
    position: int
    keyword: str
    # "by mode": the next argument says which.
    access: Literal["read", "write", "update", "by mode"]


_NATIVES = {
    "torch": [_Native("save", 1, "f", "write"), _Native("load", 0, "f", "read")],
    "torch.jit": [
        _Native("save", 1, "f", "write"),
        _Native("load", 0, "f", "read"),
        _Native("RecursiveScriptModule.save", 1, "f", "write"),
    ],
    "torch.export": [_Native("save", 1, "f", "write"), _Native("load", 0, "f", "read")],
    "torch.profiler": [_Native("profile.export_chrome_trace", 1, "path", "write")],
    "safetensors": [_Native("serialize_file", 1, "filename", "write"), _Native("safe_open", 0, "filename", "read")],
    "tokenizers": [_Native("Tokenizer.save", 1, "path", "write")],
    "sqlite3": [_Native("connect", 0, "database", "update")],
    "h5py": [_Native("File.__init__", 1, "name", "by mode")],
    "pyarrow": [_Native("memory_map", 0, "path", "by mode"), _Native("input_stream", 0, "source", "read")],
    "pyarrow.parquet": [
        _Native("write_table", 1, "where", "write"),
        _Native("ParquetWriter.__init__", 1, "where", "write"),
        _Native("ParquetFile.__init__", 1, "source", "read"),
        _Native("read_table", 0, "source", "read"),
    ],
    "cv2": [_Native("imwrite", 0, "filename", "write"), _Native("imread", 0, "filename", "read")],
}


def install(shadow: Shadow, edited: Collection[str]) -> None:
    load = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not edited or os.path.realpath(loader.path) not in edited:
            return load(loader, name)
        # The import system would read the file on disk, or its cached bytecode.
        with open(loader.path, "rb") as file:
            return compile(file.read(), loader.path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    _redirect(shadow, [sys.modules[name] for name in _NATIVES if name in sys.modules])
    for name in _NATIVES.keys() - sys.modules.keys():
        AfterImport(name, lambda module: _redirect(shadow, [module]))


def _redirect(shadow: Shadow, modules: list[ModuleType]) -> None:
    replacements: dict[int, object] = {}
    for module in modules:
        for native in _NATIVES.get(module.__name__, ()):
            owner_name, _, name = native.name.rpartition(".")
            owner = getattr(module, owner_name, None) if owner_name else module
            original = getattr(owner, name, None)
            if original is None:
                continue
            wrapper = _wrapped(shadow, original, native)
            if owner is module:
                replacements[id(original)] = wrapper
            else:
                try:
                    setattr(owner, name, wrapper)
                except TypeError:
                    continue
    rebind(replacements)


def _wrapped(shadow: Shadow, original: Callable[..., Any], native: _Native) -> Callable[..., Any]:
    def place(path: Any, mode: object) -> Any:
        if not is_path(path) or os.fsdecode(path).startswith((":memory:", "file:")):
            return path
        logical = shadow.logical(os.fsdecode(path))
        access = native.access
        if access == "by mode":
            access = "read" if mode in ("r", "rb") else "write" if mode in ("w", "wb") else "update"
        return shadow.existing(logical) if access == "read" else shadow.writable(logical, keep=access == "update")

    def call(*args: Any, **kwargs: Any) -> Any:
        given, at = list(args), native.position
        mode = given[at + 1] if at + 1 < len(given) else kwargs.get("mode", "r")
        if at < len(given):
            given[at] = place(given[at], mode)
        elif native.keyword in kwargs:
            kwargs[native.keyword] = place(kwargs[native.keyword], mode)
        return original(*given, **kwargs)

    redirected = Redirected(original, call)
    return functools.wraps(original, updated=())(lambda *args, **kwargs: redirected(*args, **kwargs))
