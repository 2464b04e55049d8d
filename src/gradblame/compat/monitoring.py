"""Notices code that runs for the first time, through `sys.monitoring`. Code that has run before costs nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from gradblame.compat.dynamo import hidden, unseen
from gradblame.compat.patches import Patches

# None before Python 3.12.
_monitoring: Any = getattr(sys, "monitoring", None)
CAN_MONITOR = _monitoring is not None
# Python has six ids for tools, and sets 0, 1, 2 and 5 aside for debuggers, coverage, profilers and optimizers.
_TOOLS, _TOOL = range(6), 4


def is_followed_by_others() -> bool:
    """Python can drop a tool's instruction events when a second tool joins, such as a debugger (CPython gh-157900)."""
    return sys.gettrace() is not None or any(_monitoring.get_tool(each) for each in _TOOLS if each != _TOOL)


def watch_new_code(patches: Patches, on_new: Callable[[CodeType], None]) -> bool:
    """Call `on_new` before each instruction first runs, on any thread. False if another tool follows the program."""
    if is_followed_by_others() or _monitoring.get_tool(_TOOL):
        return False
    # Lines would not do: in `y = f(x) if warm else x`, new code runs on an old line.
    event, disable = _monitoring.events.INSTRUCTION, _monitoring.DISABLE

    notify = unseen(on_new)

    @hidden
    def first_run(code: CodeType, offset: int) -> object:
        try:
            notify(code)
        except RecursionError:
            # The program's stack is nearly full. This is called again when the instruction next runs.
            return None
        return disable

    def stop() -> None:
        _monitoring.set_events(_TOOL, 0)
        _monitoring.register_callback(_TOOL, event, None)
        _monitoring.free_tool_id(_TOOL)

    _monitoring.use_tool_id(_TOOL, "gradblame")
    patches.on_undo(stop)
    _monitoring.register_callback(_TOOL, event, first_run)
    # What ran during an earlier watch is new to this one.
    _monitoring.restart_events()
    _monitoring.set_events(_TOOL, event)
    return True
