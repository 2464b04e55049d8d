"""Measures how much each stop-gradient changes the gradient of an update, by replaying with that one lifted."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from gradblame.compat.cuts import CutKind
from gradblame.replay.playing import CannotReplay, Changes, Gradients
from gradblame.replay.tape import Slot, TapedCall
from gradblame.replay.update import TapedUpdate
from gradblame.source.landmarks import grad_switch_around
from gradblame.source.sites import CallStack, Site
from gradblame.source.syntax import SourceNode, source_at
from gradblame.verify.tensors import norm

# A weight's gradient has changed if it did so by these shares of itself and of the whole gradient. The second allows
# for a gradient that is only rounding, such as that of a bias before BatchNorm.
_OF_ITSELF, _OF_WHOLE = 1e-3, 2e-5
# In half precision or TF32, a smaller change is measured again in float32.
_ABOVE_COARSE_ROUNDING = 0.2


@dataclass(frozen=True)
class CodeLine:
    """Where a stop or a term is written."""

    file: str
    line: int
    text: str
    where: Site | SourceNode | None = field(compare=False)
    stack: CallStack = field(compare=False)


def line_of(stack: CallStack, piece: SourceNode | None = None) -> CodeLine:
    """The innermost line that isn't PyTorch's own, or else `piece`."""
    site = stack.library or stack.site
    if piece := piece or source_at(site):
        return CodeLine(piece.file.name, piece.line, " ".join(piece.text.split()), piece, stack)
    return CodeLine(site.file.name, site.line, "", site, stack) if site else CodeLine("?", 0, "", None, stack)


@lru_cache(4096)
def _line_of_switch(stack: CallStack, switch: CallStack | None) -> CodeLine:
    piece = grad_switch_around(stack)
    is_pytorchs = switch is not None and switch.frames == stack.frames and switch.library is stack.library
    return line_of(stack, piece) if piece and not is_pytorchs else line_of(switch or stack)


def line_of_stop(call: TapedCall) -> CodeLine:
    return _line_of_switch(call.stack, call.switch) if call.cut is CutKind.NO_GRAD else line_of(call.stack)


@dataclass(frozen=True)
class Effect:
    share: float
    # The ids of the weights whose gradient changes.
    weights: set[int]


@dataclass
class StopLine:
    line: CodeLine
    # None for a hook.
    cut: CutKind | None
    # The calls to lift, and the hooks of weights to leave out.
    members: set[object] = field(default_factory=set)


class Stops:
    def __init__(self, update: TapedUpdate, hook_lines: Mapping[object, CallStack]) -> None:
        self._update = update
        self._lines: dict[CodeLine, StopLine] = {}
        self.handed_on: list[CodeLine] = []
        cuts, real = set(update.cuts), set()
        for taped in update.passes:
            by_hand = _calls_behind_read_gradients(taped.calls)
            for call in taped.calls:
                if call in by_hand and call in cuts:
                    self.handed_on.append(line_of_stop(call))
                elif call.can_be_lifted and not call.is_always_lifted and call not in by_hand:
                    self._add(line := line_of_stop(call), call.cut, call)
                    real |= {line} if call in cuts else set()
            for spy in (spy for slot in taped.inputs for spy in slot.hooks if spy.changes):
                self._add(line := line_of(hook_lines.get(spy, taped.stack)), None, spy)
                real.add(line)
        self._real = [each for line, each in self._lines.items() if line in real]
        # These take tensors that have no graph anyway, as `.numpy()` does after `.detach()`. They go with any other.
        repeats = (each for line, each in self._lines.items() if line not in real and each.cut is not None)
        self._repeats = {member for each in repeats for member in each.members}

    def _add(self, line: CodeLine, cut: CutKind | None, member: object) -> None:
        self._lines.setdefault(line, StopLine(line, cut)).members.add(member)

    def measure(self) -> Iterator[tuple[StopLine, Effect | CannotReplay]]:
        """Those that change the gradient, and those that could not be lifted."""
        if not self._real:
            return
        together = self._effect(self._real, "all stop-gradients")
        if together is None:
            # Two may cancel, as when a maximum is taken away and added back.
            return
        has_found = False
        for number, stop in enumerate(self._real, 1):
            what = f"stop-gradient {number} of {len(self._real)}"
            if effect := together if len(self._real) == 1 else self._effect([stop], what):
                has_found = True
                yield stop, effect
        if not has_found and isinstance(together, Effect):
            # Each is hidden behind another. The gradient needs all of those without which nothing changes.
            others = {id(stop): [each for each in self._real if each is not stop] for stop in self._real}
            needed = [stop for stop in self._real if not self._effect(others[id(stop)], "stop-gradients in a row")]
            yield from ((stop, together) for stop in needed or self._real)
        elif not has_found:
            yield self._real[0], together

    def _effect(self, stops: Collection[StopLine], what: str) -> Effect | CannotReplay | None:
        update, lifted = self._update, self._repeats.union(*(stop.members for stop in stops))
        update.progress(what)
        try:
            effect = _difference(update.written, update.gradient(Changes(lifted)))
            if effect and update.is_coarse and effect.share < _ABOVE_COARSE_ROUNDING:
                return _difference(self._precise, update.gradient(Changes(lifted, is_precise=True)))
        except CannotReplay as failure:
            return failure
        return effect

    @cached_property
    def _precise(self) -> Gradients:
        return self._update.gradient(Changes(is_precise=True))


def _difference(written: Gradients, lifted: Gradients) -> Effect | None:
    sizes, changes = {}, {}
    for key in written.keys() | lifted.keys():
        sizes[key] = norm(lifted[key]) if key in lifted else 0.0
        changes[key] = norm(lifted[key] - written.get(key, 0) if key in lifted else written[key])
    whole, change = math.hypot(*sizes.values()), math.hypot(*changes.values())
    if not math.isfinite(change):
        raise CannotReplay("without it the gradient is NaN or infinite")
    changed = {key for key, each in changes.items() if each > max(_OF_ITSELF * sizes[key], _OF_WHOLE * whole)}
    # Without a straight-through estimator's stop, the whole gradient may be zero.
    return Effect(change / (whole or change), changed) if changed else None


def _calls_behind_read_gradients(calls: list[TapedCall]) -> set[TapedCall]:
    """The calls without a graph that lead to a leaf whose `.grad` the program reads, as gradient caching does."""
    found: set[TapedCall] = set()
    wanted: set[Slot | None] = set()
    for call in reversed(calls):
        if any(slot is not None and (slot.grad_is_read or slot in wanted) for slot in call.results):
            is_new_leaf = call.name in ("requires_grad_", "Variable")
            if is_new_leaf or not wanted.isdisjoint(call.results):
                found.add(call)
                wanted.update(call.slots)
    return found
