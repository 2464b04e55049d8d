"""Groups the cuts by their line, and finds the weights whose gradient each line stops."""

from __future__ import annotations

import os
from itertools import takewhile
from types import FrameType

import torch
from torch import Tensor

from gradblame.compat.cuts import CutKind
from gradblame.compat.nodes import LEAF_SEQUENCE, leaf_of, made_at, producer, sequence
from gradblame.compat.operations import SUBTRACTIONS
from gradblame.compat.patches import COMPAT_FOLDER
from gradblame.compat.tensors import base_of
from gradblame.graph.walk import inputs_of, reach
from gradblame.ledger.journal import Journal
from gradblame.ledger.records import mark_of
from gradblame.ledger.weights import Weight
from gradblame.names.holders import variables_of
from gradblame.recorder.calls import Call
from gradblame.source.sites import CallStack, Locator, Site, frames_from
from gradblame.trackers.origins.cuts import Cut, CutSite
from gradblame.trackers.origins.tags import cuts_among, join_of

MOST_LEAVES = 100_000
_MOST_BITS = 4096
_TORCH = os.path.dirname(torch.__file__) + os.sep
_CUTTERS = {
    "Module.state_dict": "state_dict",
    "CheckpointFunction.forward": "checkpoint",
    "Parameter.__deepcopy__": "deepcopy",
}


class CutSites:
    def __init__(self, journal: Journal, locator: Locator) -> None:
        self._journal = journal
        self._accounts = journal.accounts
        self._locator = locator
        self.all: dict[tuple[CallStack, CutKind], CutSite] = {}
        # For a line such as `torch.as_tensor(data)`: a call that gave it plain numbers, so that it cut nothing.
        self.harmless: dict[Site | None, CallStack] = {}
        self.last_pass_sequence = 0
        # Where recording was switched off, and by which function of PyTorch's.
        self.switch: CallStack | None = None
        self._switched_by: str | None = None
        # Where it was last switched on, other than by the end of a `with` block.
        self.switched_on: CallStack | None = None

    def switched(self, call: Call) -> None:
        restoring = call.frame.f_code.co_name == "__exit__"
        if torch.is_grad_enabled() and not restoring:
            self.switched_on = self._locator.stack(call.frame)
        elif not restoring and (call.was or self.switch is None):
            called = _called_in_torch(call.frame)
            self.switch, self._switched_by = self._locator.stack(call.frame), called and called[0]

    def note_harmless(self, call: Call) -> None:
        stack = self._locator.stack(call.frame)
        if len(stack.frames) > 1 and len(self.harmless) < MOST_LEAVES:
            self.harmless.setdefault(stack.origin, stack)

    def at(self, stack: CallStack, kind: CutKind, operation: str) -> CutSite:
        if (stack, kind) not in self.all:
            self.all[stack, kind] = CutSite(kind, operation, stack, self._accounts)
        return self.all[stack, kind]

    def _site(self, kind: CutKind, call: Call) -> CutSite:
        switch = self.switch if kind is CutKind.NO_GRAD and self._switched_by != "sample" else None
        # All that runs under one `no_grad` is one cut.
        if switch is not None and (switch, kind) in self.all:
            return self.all[switch, kind]
        name, caller = _called_in_torch(call.frame) or (call.operation.name, call.frame)
        stack = self._locator.stack(call.frame)
        if switch is not None:
            site = self.all[switch, kind] = CutSite(kind, self._switched_by or name, stack, self._accounts, switch)
            return site
        site = self.at(stack, CutKind.SAMPLE if name == "sample" else kind, name)
        if name == "sample" and not site.count:
            site.has_rsample = getattr(variables_of(caller).get("self"), "has_rsample", False) is True
        return site

    def cut(self, kind: CutKind, call: Call, sources: list[Tensor]) -> Cut:
        site, account_of = self._site(kind, call), self._accounts.of
        site.count += 1
        nodes = [node for node in map(producer, sources) if node is not None]
        bits = 0
        if len(site.leaves) < MOST_LEAVES:
            leaves = [account_of(base_of(source)) for source in sources if producer(source) is None]
            # Walk the graph only at the 1st, 2nd, 4th, 8th... cut. Otherwise a long recurrence would be quadratic.
            if site.count.bit_count() == 1:
                for node in reach(nodes, inputs_of):
                    if (leaf := leaf_of(node)) is not None:
                        leaves.append(account_of(leaf))
                    elif join := join_of(node):
                        site.behind.update(cut.site for cut in cuts_among(join.origins))
            if site.switch is not None:
                bits = _bits_of(site, leaves)
            site.leaves.update(leaves)
            site.nearest.update([leaf for leaf in leaves if leaf.is_parameter or leaf.optimizers][:1] or leaves[:1])
        if not nodes:
            return Cut(site, self._journal.update_count, LEAF_SEQUENCE, bits=bits)
        node = nodes[0]
        site.source_made = made_at(node)
        spent = mark_of(node) is not None or sequence(node) < self.last_pass_sequence
        sides = inputs_of(node) if node.name() in SUBTRACTIONS else ()
        site.cuts_difference = len(sides) == 2
        scalars = tuple(map(sequence, (node, *sides))) if sources[0].numel() == 1 else ()
        return Cut(site, self._journal.update_count, sequence(node), scalars, spent, bits=bits)


def _bits_of(site: CutSite, weights: list[Weight]) -> int:
    bits = 0
    for weight in weights:
        if len(site.bits) < _MOST_BITS:
            site.bits.setdefault(weight, 1 << len(site.bits))
        bits |= site.bits.get(weight, 0)
    return bits


def _called_in_torch(frame: FrameType) -> tuple[str, FrameType] | None:
    """The outermost running function of PyTorch that cuts inside, such as `state_dict` or `Normal.sample`."""
    found = None
    for caller in takewhile(
        lambda each: each.f_code.co_filename.startswith((_TORCH, COMPAT_FOLDER)), frames_from(frame)
    ):
        name = caller.f_code.co_qualname
        if name in _CUTTERS or name.endswith(".sample"):
            found = _CUTTERS.get(name, "sample"), caller
    return found
