"""wrong-backward: a custom Function's backward disagrees with its forward."""

from __future__ import annotations

import ast
import inspect
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.record.evidence import Evidence
from gradblame.source.flow import parameters_of
from gradblame.source.landmarks import formula_in
from gradblame.source.syntax import SourceNode, source_nodes
from gradblame.verify.functions import can_be_copied, check_function, may_be_rerun

# Early inputs can be too special to show a fault: zeros, or indices that never repeat.
_CHECKED_CALLS = (1, 2, 16)


class WrongBackwards(Detector):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._calls: Counter[type] = Counter()
        self._told: set[type] = set()

    def function_applied(self, function: Any, args: tuple[Any, ...], result: Any) -> Iterable[FindingBuilder]:
        outputs = result if isinstance(result, tuple) else (result,)
        if function in self._told or not any(isinstance(each, Tensor) and each.requires_grad for each in outputs):
            return
        self._calls[function] += 1
        if self._calls[function] not in _CHECKED_CALLS or any(each is output for each in args for output in outputs):
            return
        forward, backward = self._source(function.forward), self._source(function.backward)
        if forward is None or backward is None or not can_be_copied(args):
            return
        if not may_be_rerun([each.node for each in (forward, backward) if isinstance(each.node, ast.FunctionDef)]):
            return
        with self.scene.recorder.muted():
            found = check_function(function.apply, args)
        if found is None:
            return
        self._told.add(function)
        builder = self.scene.builder("wrong-backward", "warning" if found.verdict == "wrong" else "note")
        names = [name for name in parameters_of(forward.node) if name != "ctx"]
        argument = f"`{names[found.argument]}`" if found.argument < len(names) else f"argument {found.argument}"
        builder.name(function.__name__)
        builder.message = (
            f"`{function.__name__}.backward` is not the derivative of its forward with respect to {argument}"
        )
        builder.add_event(
            "used",
            self.scene.locator.stack(sys._getframe()),
            "checked on copies of this call's arguments",
            builder.step,
        )
        builder.add_event("made", forward, "the forward")
        builder.add_event(
            "born",
            formula_in(backward, None if found.others_too else found.argument),
            "this formula disagrees with it",
            blamed=True,
        )
        builder.notes.append(f"{found.why}.")
        if found.verdict == "wrong":
            builder.help.append("correct the formula, then confirm it with `torch.autograd.gradcheck` in float64.")
        yield builder

    def _source(self, method: Any) -> SourceNode | None:
        """The user's own `def`."""
        code = getattr(inspect.unwrap(method), "__code__", None)
        if code is None or not self.scene.locator.is_user(code):
            return None
        file = self.scene.locator.file(code.co_filename)
        for piece in source_nodes(file) if file.is_source_of(code) else ():
            node = piece.node
            if (
                isinstance(node, ast.FunctionDef)
                and min([node.lineno, *(each.lineno for each in node.decorator_list)]) == code.co_firstlineno
            ):
                return piece
        return None
