"""Tracebacks as they would be without the hooks."""

from __future__ import annotations

import os
from types import CodeType, TracebackType

import torch

from gradblame.source.ownership import PACKAGE_FOLDER
from gradblame.source.sites import STAND_IN, entries

DISPATCH_CODE = torch.overrides.handle_torch_function.__code__
_RUNNER_PATH = os.path.join(PACKAGE_FOLDER, "launch")
_HOOK_FOLDERS = tuple(
    os.path.join(PACKAGE_FOLDER, name)
    for name in ("compat", "recorder", "ledger", "trackers", "kinds", "session", "graph", "source")
)


class InternalError(BaseException):
    """Raised only where GRADBLAME_RAISE is set. Not an Exception, so that no outer guard or library swallows it."""


def _is_hook(code: CodeType) -> bool:
    return code.co_name == STAND_IN or code.co_filename.startswith(_HOOK_FOLDERS)


def _diverted_to_hook(entry: TracebackType) -> bool:
    """A Python function that a function mode intercepts is entered twice; the first time leads here."""
    if entry.tb_frame.f_code is not DISPATCH_CODE or entry.tb_next is None:
        return False
    callee = entry.tb_next.tb_frame
    return _is_hook(callee.f_code) or (callee.f_back is not None and _is_hook(callee.f_back.f_code))


def chained(error: BaseException) -> list[BaseException]:
    """The exception, its causes and its contexts, and the members of a group."""
    errors = [error]
    for each in errors:
        linked = [each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
        errors += [other for other in linked if other is not None and not any(other is seen for seen in errors)]
    return errors


def clean_traceback(error: BaseException) -> None:
    """Take the hooks' frames out of an exception and those chained to it, in place."""
    errors = chained(error)
    if any(type(each) is InternalError for each in errors):
        return
    for each in errors:
        kept: list[TracebackType] = []
        for entry in entries(each.__traceback__):
            if _diverted_to_hook(entry):
                del kept[-1:]
            elif not _is_hook(entry.tb_frame.f_code):
                kept.append(entry)
        following = None
        for entry in reversed(kept):
            entry.tb_next, following = following, entry
        BaseException.with_traceback(each, following)


def without_own_lines(lines: list[str]) -> list[str]:
    """Take the hooks' frames out of a formatted stack, as anomaly mode prints it."""
    kept: list[str] = []
    for line in lines:
        header = line.partition("\n")[0]
        if _RUNNER_PATH in header:
            kept.clear()
        elif PACKAGE_FOLDER not in header and STAND_IN not in header:
            kept.append(line)
        elif kept and ", in handle_torch_function\n" in kept[-1]:
            del kept[-2:]
    return kept
