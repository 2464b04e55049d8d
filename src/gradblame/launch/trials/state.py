"""What else a trial can be asked about the program: the tensors that it keeps, and who calls a function."""

from __future__ import annotations

import os
import sys
from collections import deque
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from gradblame.launch.trials.outcome import Measures
from gradblame.source.ownership import Owner, Ownership
from gradblame.source.sites import frames_from

_MOST_OBJECTS, _MOST_ITEMS, _MOST_TENSORS, _MOST_ELEMENTS = 5000, 32, 400, 1 << 20
_MODULE_FILE = nn.Module._call_impl.__code__.co_filename


def tensors_in_sight(frame: FrameType) -> dict[str, Tensor]:
    """Those that the script's variables lead to, by the way there."""
    main = vars(sys.modules["__main__"])
    scopes = [main, *(each.f_locals for each in frames_from(frame) if each.f_globals is main)]
    pending = deque((name, value) for scope in scopes for name, value in scope.items() if not name.startswith("__"))
    found: dict[str, Tensor] = {}
    seen: set[int] = set()
    while pending and len(seen) < _MOST_OBJECTS and len(found) < _MOST_TENSORS:
        name, value = pending.popleft()
        kind = type(value)
        if issubclass(kind, Tensor):
            if kind in (Tensor, nn.Parameter) and not value.is_nested and value.numel() <= _MOST_ELEMENTS:
                found[name] = value
        elif id(value) not in seen and not issubclass(kind, (type, ModuleType, FunctionType, torch.optim.Optimizer)):
            seen.add(id(value))
            pending += ((name + step, part) for step, part in _parts_of(value))
    return found


def _parts_of(value: Any) -> list[tuple[str, object]]:
    if type(value) in (dict, list, tuple):
        items = value.items() if type(value) is dict else enumerate(value)
        return [(f"[{key!r}]", part) for key, part in islice(items, _MOST_ITEMS) if type(key) in (str, int)]
    try:
        attributes = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return []
    if issubclass(type(value), nn.Module):
        for table in ("_parameters", "_buffers", "_modules"):
            attributes.update(attributes.pop(table, {}))
    return [(f".{key}", part) for key, part in attributes.items() if part is not None]


def note_callers(function: tuple[str, int], ownership: Ownership, measures: Measures) -> None:
    """Note each way to the function that starts on this line of this file. All calls of a module count as one."""
    path, line = function

    def profile(frame: FrameType, event: str, argument: object) -> None:
        # A generator is called again at each `yield`, but not on its first line.
        starts = event == "call" and frame.f_lineno == frame.f_code.co_firstlineno == line
        if starts and os.path.realpath(frame.f_code.co_filename) == path:
            way = []
            for caller in frames_from(frame.f_back):
                if caller.f_code.co_filename == _MODULE_FILE:
                    break
                if ownership.of(caller.f_code.co_filename) is Owner.USER:
                    way.append((os.path.realpath(caller.f_code.co_filename), caller.f_lineno))
            measures.callers[tuple(way)] = measures.callers.get(tuple(way), False) or torch.is_grad_enabled()

    sys.setprofile(profile)
