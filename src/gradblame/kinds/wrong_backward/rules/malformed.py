"""A custom Function's backward takes or returns something that autograd refuses."""

from __future__ import annotations

import re
from typing import Any

from gradblame.compat.errors import Failure, message_of
from gradblame.compat.interception import failing_node
from gradblame.compat.nodes import custom_function, made_at
from gradblame.kinds.wrong_backward.words.causes import MalformedBackward
from gradblame.recorder.events import Failed
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.verify.functions import arguments_of, code_of, formula_of

_FAULTS: dict[Failure, Any] = {
    Failure.GRADIENT_COUNT: "count",
    Failure.GRADIENT_SHAPE: "shape",
    Failure.GRADIENT_FOR_NON_TENSOR: "not a tensor",
    Failure.BACKWARD_SIGNATURE: "signature",
    Failure.NO_BACKWARD: "missing",
}
_FIGURES = (
    r"\(expected (?P<expected>\d+), got (?P<got>\d+)\)",
    r"at index (?P<index>\d+) - got (?P<got>\[.*?\]) but expected shape compatible with (?P<expected>\[.*?\])",
    r"at index (?P<index>\d+) - expected (device|layout|type) (?P<expected>\S+) but got (?P<got>\S+)",
    r"at position (?P<position>\d+)",
)


class MalformedBackwards(Tracker):
    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        if event.failure not in _FAULTS or event.active is None:
            return
        message = message_of(event.error)
        named = re.match(r"[Ff]unction '?(\w+)", message)
        nodes = [node for node in event.active.graph.nodes if named and node.name() == named[1]]
        node = nodes[0] if nodes else failing_node(event.error)
        function: Any = node and custom_function(node)
        if function is None:
            return
        figures = next((found.groupdict() for pattern in _FIGURES if (found := re.search(pattern, message))), {})
        argument = int(figures["position"]) - 1 if "position" in figures else None
        if "index" in figures:
            # The index counts only the arguments that are tensors.
            before = sum(child is not None for child, _ in node.next_functions[: int(figures["index"])])
            argument = [place for place, is_needed in enumerate(node.needs_input_grad) if is_needed][before]
        fault, locator = _FAULTS[event.failure], self.locator
        code = code_of(function.forward if fault == "missing" else function.backward)
        stacks = {made_at(each) for each in nodes or [node]}
        yield MalformedBackward(
            kind="wrong-backward",
            step=self.journal.step,
            names=[function.__name__],
            fault=fault,
            function=function.__name__,
            applied=stacks.pop() if len(stacks) == 1 else made_at(node),
            formula=code
            and formula_of(code, argument, locator, whole=fault in ("signature", "missing"), returned=fault == "count"),
            arguments=arguments_of(function, len(node.needs_input_grad)),
            argument=argument,
            expected=str(len(node._input_metadata)) if fault == "signature" else figures.get("expected", ""),
            got=figures.get("got", ""),
        )
