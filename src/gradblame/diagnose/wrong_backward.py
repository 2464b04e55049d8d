"""wrong-backward: a custom Function's backward disagrees with its forward."""

from __future__ import annotations

import ast
import inspect
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from gradblame.diagnose.story import Detector, Scene, Story
from gradblame.source.flow import nodes_in, parameters_of
from gradblame.source.syntax import Piece, assigned_to, last_name, pieces_in, written_name
from gradblame.verify.functions import can_be_copied, check_function, may_be_rerun

# Early inputs can be too special to show a fault: zeros, or indices that never repeat.
_CHECKED_CALLS = (1, 2, 16)


class WrongBackwards(Detector):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._calls: Counter[type] = Counter()
        self._told: set[type] = set()

    def function_applied(self, function: Any, args: tuple[Any, ...], result: Any) -> Iterable[Story]:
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
        story = self.scene.story("wrong-backward", "warning" if found.verdict == "wrong" else "note")
        names = [name for name in parameters_of(forward.node) if name != "ctx"]
        argument = f"`{names[found.argument]}`" if found.argument < len(names) else f"argument {found.argument}"
        story.name(function.__name__)
        story.message = (
            f"`{function.__name__}.backward` is not the derivative of its forward with respect to {argument}"
        )
        story.tell(
            "used", self.scene.locator.trace(sys._getframe()), "checked on copies of this call's arguments", story.step
        )
        story.tell("made", forward, "the forward")
        story.tell(
            "born",
            _formula(backward, None if found.others_too else found.argument),
            "this formula disagrees with it",
            blamed=True,
        )
        story.notes.append(f"{found.why}.")
        if found.verdict == "wrong":
            story.help.append("correct the formula, then confirm it with `torch.autograd.gradcheck` in float64.")
        yield story

    def _source(self, method: Any) -> Piece | None:
        """The user's own `def`."""
        code = getattr(inspect.unwrap(method), "__code__", None)
        if code is None or not self.scene.locator.is_user(code):
            return None
        file = self.scene.locator.file(code.co_filename)
        for piece in pieces_in(file) if file.is_source_of(code) else ():
            node = piece.node
            if (
                isinstance(node, ast.FunctionDef)
                and min([node.lineno, *(each.lineno for each in node.decorator_list)]) == code.co_firstlineno
            ):
                return piece
        return None


def _formula(backward: Piece, argument: int | None) -> Piece:
    """The last statement that computes the argument's gradient; the `return` where several are wrong."""
    returns = [node for node in nodes_in(backward.node) if isinstance(node, ast.Return) and node.value is not None]
    if len(returns) != 1 or returns[0].value is None:
        return backward
    parts = returns[0].value.elts if isinstance(returns[0].value, ast.Tuple) else [returns[0].value]
    if argument is None or argument >= len(parts):
        return backward.at(returns[0])
    returned = parts[argument]
    if not isinstance(returned, ast.Name):
        return backward.at(returned)
    pieces = [backward.at(node) for node in nodes_in(backward.node) if isinstance(node, ast.stmt | ast.Call)]
    writers = [
        piece.statement
        for piece in pieces
        if returned.id in (written_name(piece), *(last_name(target.node) for target in assigned_to(piece)))
    ]
    return max(writers, key=lambda piece: piece.line, default=backward.at(returned))
