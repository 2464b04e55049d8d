"""Wording that depends on the training framework that is running, or on a library's file.

Where a framework runs the loop, backward, the update and `zero_grad` all happen at one line of the user's, such as
`trainer.fit(...)`. Advice to edit "that line" is useless, so it names the framework's hooks instead.
"""

from __future__ import annotations

import ast
import inspect
import os
import sys
from collections.abc import Sequence
from types import CodeType

from gradblame.report.model import short_file
from gradblame.report.remedies import Calls, Span
from gradblame.source.files import SourceFile
from gradblame.source.flow import user_calls
from gradblame.source.libraries import LOOPS, Loop
from gradblame.source.sites import CallStack, Locator, Site, frames_from
from gradblame.source.syntax import SourceNode, contexts_around, source_nodes


class Terms:
    """How a finding names lines, libraries and the framework that is running, if any."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        # The framework whose loop is running, and the user's call that started it.
        self.loop: Loop | None = None
        self._start: Span | None = None
        self._model: type | None = None
        for frame in frames_from(sys._getframe()):
            framework = LOOPS.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name))
            if framework and (site := locator.stack(frame, whole=False).site):
                self.loop, self._start, self._model = framework, site.span, type(frame.f_locals.get("model"))
                break

    def loop_at(self, where: CallStack | Site | SourceNode | Span | Calls | None) -> Loop | None:
        """The framework, if this place is the line that started its loop, such as `trainer.fit(...)`."""
        if self._start is None:
            return None
        where = where.spans if isinstance(where, CallStack) else where
        place = (where[-1] if where else None) if isinstance(where, list) else where
        span = place.span if isinstance(place, Site | SourceNode) else place
        return self.loop if span and (span.file, span.line) == (self._start.file, self._start.line) else None

    def package(self, file: SourceFile) -> str:
        """A library's name and version."""
        return self._locator.ownership.package_of(file.filename)

    def library_file(self, name: str) -> str | None:
        """The short name of a report's file, if it is a library's."""
        is_library = any(file.in_library and file.name == name for file in list(self._locator.files.values()))
        return short_file(name) if is_library else None

    def lines(self, spans: Sequence[Span]) -> str:
        """`lines 3 and 7`, with their file if that is a library's."""
        *others, last = map(str, dict.fromkeys(span.line for span in spans))
        file = self.library_file(spans[-1].file)
        text = f"lines {', '.join(others)} and {last}" if others else f"line {last}"
        return f"{text} of {os.path.basename(file)}" if file else text

    def override(self, method: str) -> SourceNode | None:
        """The user's definition of one of the model's hooks."""
        code = getattr(inspect.getattr_static(self._model, method, None), "__code__", None)
        if not (isinstance(code, CodeType) and self._locator.is_user(code)):
            return None
        pieces = source_nodes(self._locator.file(code.co_filename))
        named = (each for each in pieces if isinstance(each.node, ast.FunctionDef) and each.node.name == method)
        return min(
            (each for each in named if each.line >= code.co_firstlineno), key=lambda each: each.line, default=None
        )

    def in_accumulate(self, stack: CallStack | None) -> bool:
        """Whether a call is inside Accelerate's `with accelerator.accumulate(...)`."""
        is_inside = any(next(contexts_around(call, ["accumulate"]), None) for call in user_calls(stack))
        return is_inside and "accelerate" in sys.modules
