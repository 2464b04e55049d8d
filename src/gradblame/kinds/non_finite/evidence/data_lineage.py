"""Learns in traced steps which risky operations on data feed each line of the graph: `y.log()` in `loss(out, y.log())`.

Operations on data leave no node, so this is the only evidence when one of them makes a NaN in a later step.
"""

from __future__ import annotations

from collections.abc import Iterable

from gradblame.compat.nodes import Node, made_at
from gradblame.compat.operations import RISKY, OpKind, canonical
from gradblame.compat.tensors import ByMemory
from gradblame.kinds.non_finite.words.causes import Birth, Fact
from gradblame.recorder.calls import Call
from gradblame.source.sites import CallStack, Locator, Site

_MOST_SOURCES = 8
# The one way in which each of these goes wrong.
FAILS_AT: dict[str, Fact] = {
    **dict.fromkeys(["div", "rdiv", "reciprocal"], "zero"),
    **dict.fromkeys(["log", "log2", "log10", "rsqrt", "pow"], "not positive"),
    **dict.fromkeys(["softmax", "logsoftmax"], "masked row"),
    "sqrt": "negative",
}
_Source = tuple[str, CallStack, bool]


class DataLineage:
    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        # The operation, where it was called, and whether it only wraps data from outside.
        self._sources: ByMemory[tuple[_Source, ...]] = ByMemory()
        self._feeding: dict[Site | None, dict[_Source, None]] = {}

    def follow(self, call: Call) -> None:
        output, known = call.outputs[0], self._sources
        found = [source for each in call.inputs if not each.requires_grad for source in known.get(each) or ()]
        if output.requires_grad:
            if found and len(self._feeding) < 10_000:
                site = self._locator.stack(call.frame, whole=False).site
                self._feeding.setdefault(site, {}).update(dict.fromkeys(found))
        elif output.is_floating_point():
            wraps = call.operation.kind is OpKind.WRAP and not call.inputs and call.operation.name != "full"
            if wraps or _can_fail(call):
                found.insert(0, (call.operation.name, self._locator.stack(call.frame), wraps))
            if found:
                known.set(output, tuple(dict.fromkeys(found))[:_MOST_SOURCES])

    def forget_tensors(self) -> None:
        self._sources.entries.clear()

    def suspects_for(self, nodes: Iterable[Node], update_count: int, is_nan: bool) -> list[Birth]:
        sites = (stack.site for node in nodes if (stack := made_at(node)))
        sources = dict.fromkeys(source for site in sites for source in self._feeding.get(site, ()))
        return [
            Birth(name, stack, update_count, is_nan, "input" if wraps else "forward", facts_implied_by(name))
            for name, stack, wraps in sources
        ]


def facts_implied_by(name: str) -> frozenset[Fact]:
    return frozenset([FAILS_AT[canonical(name)]] if canonical(name) in FAILS_AT else [])


def _can_fail(call: Call) -> bool:
    name, number = canonical(call.operation.name), call.args[-1] if len(call.inputs) == 1 and call.args else None
    if isinstance(number, int | float) and name in ("div", "pow"):
        return number == 0 if name == "div" else number < 0 or number != int(number)
    return name in RISKY and name not in ("mean", "normalize")
