"""Notes each real backward pass with what it gave, and which of those gradients are still waiting for an update."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from gradblame.compat.hooks import parameters_of, start_gradients
from gradblame.compat.nodes import Node
from gradblame.compat.patches import Patches
from gradblame.compat.reruns import uncounted_prehook
from gradblame.compat.samples import fingerprint
from gradblame.compat.tensors import is_readable, quietly
from gradblame.compat.wrapping import wrap
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.replay.tape import TapedPass, calls_behind
from gradblame.replay.taping import Taping


class TapedPasses(Tracker):
    needs = (Taping,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._taping = watch.get(Taping)
        self.waiting: list[TapedPass] = []
        # By the id of each leaf: the tape's number when its gradient was last cleared, and whether it had any.
        self._cleared: dict[int, int] = {}
        self._had_gradient: set[int] = set()
        self._running: TapedPass | None = None
        self._hooks: dict[Node, RemovableHandle] = {}
        self._scale = 1.0

    def install(self, patches: Patches) -> None:
        from torch.amp.grad_scaler import GradScaler

        # These skip a weight with no gradient, which might have one with a stop lifted.
        wrap(patches, Optimizer, "zero_grad", before=lambda args: self.clear(parameters_of(args[0])))
        wrap(patches, nn.Module, "zero_grad", before=lambda args: self.clear(args[0].parameters()))
        wrap(patches, GradScaler, "scale", after=lambda args, _: self._scaled(args[0]))

    def _scaled(self, scaler: Any) -> None:
        with quietly():
            self._scale = scaler.get_scale()

    def clear(self, leaves: Iterable[Tensor]) -> None:
        self._cleared.update(dict.fromkeys(map(id, leaves), next(self._taping.numbers)))

    def _see_cleared(self, leaves: Iterable[Tensor]) -> None:
        """However the program does it: `p.grad.zero_()`, `p.grad = None`."""
        for leaf in leaves:
            gradient = leaf.grad if leaf.is_leaf else None
            if gradient is not None and (not is_readable(gradient) or gradient.any()):
                self._had_gradient.add(id(leaf))
            elif id(leaf) in self._had_gradient:
                self._had_gradient.remove(id(leaf))
                self.clear([leaf])

    @on(events.PassSeen)
    def _starting(self, event: events.PassSeen) -> None:
        active, taping = event.active, self._taping
        record = active.record
        if not (taping.is_on and record.fills_grad) or record.transformed or record.foreign:
            return
        if record.parent is None:
            self._see_cleared(self.leaves().values())
            roots = list(map(taping.slot_of, active.roots))
            seeds = list(map(taping.slot_of, start_gradients(active.call)))
            number, prints = next(taping.numbers), list(map(fingerprint, active.roots))
            calls = calls_behind([*roots, *seeds], number)
            wanted = set(map(id, active.wanted))
            self._running = TapedPass(number, record.stack, roots, seeds, calls, wanted, self._scale, prints)
            self._scale = 1.0
            for call in calls:
                call.is_spent = True
        if self._running is not None:
            # Also in a nested pass, as a reentrant checkpoint makes.
            for node, leaf in active.graph.leaves.items():
                if node not in self._hooks:
                    self._hooks[node] = uncounted_prehook(node, partial(_arrived, self._running, id(leaf)))

    @on(events.PassLeft)
    def _left(self, event: events.PassLeft) -> None:
        if event.active.record.parent is None:
            while self._hooks:
                self._hooks.popitem()[1].remove()

    @on(events.PassCounted)
    def _finished(self, event: events.PassCounted) -> None:
        if event.active.record.parent is None and self._running is not None:
            self.waiting.append(self._running)
            self._running = None
            self._see_cleared(self.leaves().values())

    def leaves(self) -> dict[int, Tensor]:
        inputs = (slot for taped in self.waiting for slot in taped.inputs)
        return {id(slot.leaf): slot.leaf for slot in inputs if slot.leaf is not None}

    def feeding(self, weights: dict[int, Tensor], look: bool) -> dict[TapedPass, set[int]]:
        """The passes that gave these weights a gradient which is still there, or would have with a stop lifted."""
        if look:
            self._see_cleared(weights.values())
        found = {}
        for taped in self.waiting:
            fed = {id(slot.leaf) for slot in taped.inputs if not slot.is_outdated}.union(taped.projections)
            fed &= weights.keys() & (taped.wanted or fed)
            if uncleared := {key for key in fed if self._cleared.get(key, -1) < taped.number}:
                found[taped] = uncleared
        return found

    def updated(self, weights: dict[int, Tensor], others: dict[int, Tensor]) -> None:
        """`others` are the weights of the other optimizers, whose updates may yet apply these passes' gradients."""
        self.clear(weights.values())
        self.waiting = list(self.feeding(others, look=False))
        for slot in (slot for taped in self.waiting for slot in taped.inputs):
            slot.is_outdated |= id(slot.leaf) in weights


def _arrived(taped: TapedPass, leaf: int, gradients: tuple[Tensor | None, ...]) -> None:
    if gradients[0] is not None:
        with quietly():
            taped.projections[leaf] = taped.projections.get(leaf, 0.0) + fingerprint(gradients[0])[1]
