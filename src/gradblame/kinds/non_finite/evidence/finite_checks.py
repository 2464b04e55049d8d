"""The only checks of values that every step gets: the loss, and the gradients of a few telling weights."""

from __future__ import annotations

import math
from dataclasses import replace
from threading import get_ident

import torch
from torch import Tensor

from gradblame.compat.modes import is_plain_eager
from gradblame.compat.nodes import Node, made_at, next_sequence, operation
from gradblame.compat.operations import DISCARDS, SCALINGS
from gradblame.compat.tensors import is_finite, quietly
from gradblame.kinds.non_finite.evidence.birth_search import is_plain_power, is_steep
from gradblame.kinds.non_finite.words.causes import Birth
from gradblame.ledger.journal import Journal
from gradblame.ledger.records import Late, Number, OptimizerRef, Pass
from gradblame.recorder.numbers import Numbers
from gradblame.recorder.passes import ActivePass
from gradblame.source.sites import CallStack, Site

# A device's losses are read this many at a time, so that the host seldom waits.
LOSSES_PER_READ = 32
# So many bad losses in a row are no chance run of empty batches.
_LASTING = 5
_MOST_SENTINELS = 4


def may_overflow_on_purpose(loss: Tensor) -> bool:
    """Loss scaling multiplies a loss until half precision overflows, so only the gradients can tell."""
    return loss.dtype is torch.float16 and loss.grad_fn is not None and loss.grad_fn.name() in SCALINGS


class FiniteChecks:
    def __init__(self, journal: Journal, numbers: Numbers) -> None:
        self._journal, self._numbers = journal, numbers
        self._thread = get_ident()
        self.enabled = True
        # Whether the watch is to announce the passes and updates that come next.
        self.is_alert = False
        # The sequence number of the first loss that the last read from a device found not to be finite.
        self._missed: int | None = None
        self.has_lasted = False
        self._unread: list[tuple[int, Late, bool]] = []
        # For each line that calls backward: the size of its graph, and its sentinels' places in their optimizers.
        self._learnt: dict[object, tuple[int, list[tuple[OptimizerRef, int, int]]]] = {}
        self._inside: dict[tuple[Site | None, str], dict[Site | None, CallStack]] = {}
        self._optimizers = journal.optimizers
        self.sentinels: list[tuple[OptimizerRef, int, int]] = []

    @property
    def missed(self) -> Pass | None:
        """The pass of that loss."""
        passes = self._journal.passes if self._missed is not None else ()
        return next((record for record in passes if record.sequence == self._missed), None)

    @property
    def checks_gradients(self) -> bool:
        return bool(self.sentinels) or self.is_alert

    def switch_off(self) -> None:
        """Once a NaN has reached the weights, everything is NaN and no more is to be learned."""
        self.enabled = self.is_alert = False

    def loss_is_suspect(self, root: Tensor, loss: Number) -> bool:
        """Whether this loss is not finite; on a device, whether one of the last few was not."""
        if loss is not None and self.enabled:
            self.is_alert |= self.read_later(root, loss) if isinstance(loss, Late) else not math.isfinite(loss)
        return self.is_alert

    def read_later(self, root: Tensor, loss: Number = None) -> bool:
        if isinstance(loss := loss or self._numbers.take(root), Late):
            self._unread.append((next_sequence(), loss, may_overflow_on_purpose(root)))
        return len(self._unread) >= LOSSES_PER_READ and self.read()

    def read(self) -> bool:
        unread, self._unread = self._unread, []
        if unread:
            self._numbers.read()
        bad = [
            sequence
            for sequence, loss, may_overflow in unread
            if loss.value and (math.isnan(loss.value) or (math.isinf(loss.value) and not may_overflow))
        ]
        self._missed = bad[0] if bad else None
        self.has_lasted = (
            bad[-_LASTING:] == [sequence for sequence, _, _ in unread[-_LASTING:]] and len(bad) >= _LASTING
        )
        return bool(bad)

    def gradient_is_suspect(self) -> bool:
        """After a pass. A device needs no such check: the next loss shows it."""
        if self.is_alert or not self.sentinels or not self.enabled:
            return self.is_alert and is_plain_eager()
        if get_ident() == self._thread and is_plain_eager():
            with quietly():
                for known, group, place in self.sentinels:
                    try:
                        grad = known.ref().param_groups[group]["params"][place].grad  # type: ignore[union-attr]
                    except (AttributeError, IndexError):  # the optimizer is gone, or has changed
                        continue
                    if grad is not None and grad.is_cpu and not is_finite(grad):
                        return True
        return False

    @property
    def is_outdated(self) -> bool:
        """Whether the sentinels may belong to an optimizer that has been replaced."""
        return bool(self.sentinels) and self._optimizers is not self._journal.optimizers

    def inside_library(self, birth: Birth) -> Birth:
        """An untraced node knows only the user's call. Traced ones may show where its library makes that operation."""
        known = (
            self._inside.get((birth.stack.site, birth.operation), {}) if birth.stack and not birth.stack.whole else {}
        )
        possible = tuple(replace(birth, stack=stack) for stack in known.values())
        return replace(birth, suspects=possible) if len(possible) > 1 else possible[0] if possible else birth

    def learn(self, active: ActivePass) -> None:
        """Choose the sentinels: weights that a NaN from any of the graph's steep or masking nodes flows back to."""
        graph, site = active.graph, active.record.stack.site
        if self._optimizers is not self._journal.optimizers:
            self._optimizers, self._learnt = self._journal.optimizers, {}
        if self._learnt.get(site, (0,))[0] == len(graph.nodes) or len(self._learnt) > 100:
            return
        for node in graph.nodes:
            if (stack := made_at(node)) and stack.inner and not is_plain_power(node):
                self._inside.setdefault((stack.site, operation(node)), {})[stack.origin] = stack
        places = {
            id(param): (known, group, place)
            for known in self._journal.optimizers.values()
            for group, members in enumerate(getattr(known.ref(), "param_groups", ()))
            for place, param in enumerate(members["params"])
        }
        trained = {node: places[id(leaf)] for node, leaf in graph.leaves.items() if id(leaf) in places and leaf.is_cpu}
        watched = [node for node in graph.nodes if is_steep(node) or node.name() in DISCARDS] if trained else []
        chosen: list[Node] = []
        while watched and len(chosen) < _MOST_SENTINELS:
            # The farthest lies behind the most nodes.
            chosen += [node for node in graph.upstream(watched[-1:]) if node in trained][-1:]
            covered = {watched[-1], *graph.downstream(chosen)}
            watched = [node for node in watched if node not in covered]
        self._learnt[site] = len(graph.nodes), [trained[node] for node in chosen]
        self.sentinels = list(dict.fromkeys(each for _, found in self._learnt.values() for each in found))
