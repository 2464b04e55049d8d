"""Measures a trial from inside: each pass's loss, graph and gradients, and each update."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from gradblame.compat.hooks import parameters_of
from gradblame.compat.nodes import Node, made_at, sequence
from gradblame.compat.tensors import quietly
from gradblame.launch.trials import lenient
from gradblame.launch.trials.graphs import PassGraph
from gradblame.launch.trials.leaves import Leaves, fingerprint, size
from gradblame.launch.trials.outcome import Fingerprint, Leaf, MeasuredPass, MeasuredUpdate, Measures, TrialRequest
from gradblame.launch.trials.state import tensors_in_sight
from gradblame.source.sites import frames_from

_FIRST_PASSES, _LAST_PASSES = 48, 12
_PROBED_PASSES = _NAMED_PASSES = 3
_HOOK_NUMBERS = count(1 << 40)
_SURVEYED_STEPS = (2, 3)


class RunRecorder:
    """Its hooks are never removed, as the process ends with the trial."""

    def __init__(self, request: TrialRequest) -> None:
        self.measures = Measures()
        self.leaves = Leaves()
        self._request = request
        self._latest: deque[int] = deque()
        self._checksums: dict[Leaf, float] = {}
        # On the nodes of the last pass.
        self._hooks: list[RemovableHandle] = []
        self._probes_left = _PROBED_PASSES
        self._last_step = 0
        self._in_sight: dict[str, tuple[weakref.ref[Tensor], Fingerprint]] = {}
        # Of the leaves, when a pass last reached them.
        self._versions: dict[Leaf, int] = {}
        register_optimizer_step_pre_hook(torch.compiler.disable(self._updating))
        # After the step, since a closure runs its backward pass inside it.
        register_optimizer_step_post_hook(torch.compiler.disable(self._updated))

    def passing(self, roots: Sequence[Tensor], step: int) -> None:
        measures, number = self.measures, self.measures.pass_count
        while self._hooks:
            self._hooks.pop().remove()
        graph = PassGraph(roots, number)
        variables = {} if number >= _NAMED_PASSES else _variables()
        leaves = {node: self.leaves.of(tensor, variables.get(id(tensor))) for node, tensor in graph.leaves.items()}
        self._versions.update(
            (leaves[node], tensor._version) for node, tensor in graph.leaves.items() if leaves[node].is_parameter
        )
        if number < _FIRST_PASSES:
            self._notice_updates_by_hand()
        if step != self._last_step and step in _SURVEYED_STEPS:
            self._survey()
        self._last_step = step

        def named(nodes: Iterable[Node]) -> list[int | Leaf]:
            return [leaves.get(node) or sequence(node) for node in nodes]

        measured = measures.passes[number] = MeasuredPass(
            site=hash(tuple((frame.f_code.co_filename, frame.f_lineno) for frame in frames_from(sys._getframe()))),
            step=step,
            losses=tuple(map(size, roots)),
            after_update=bool(measures.update_count or measures.changed),
            roots=named(graph.roots),
            inputs={sequence(node): named(inputs) for node, inputs in graph.inputs.items() if node not in leaves},
            leaves=frozenset(leaves.values()),
            terms=named(node for node, _ in graph.terms),
            reused=frozenset(named(graph.reused)),
            carried=frozenset(named(graph.successors)),
            recurrent=frozenset(named(graph.recurrent)),
        )
        if self._request.lenient:
            self._hooks += lenient.block(graph.successors)
        if measured.reused - measured.carried:
            measures.uses_as_given = measures.uses_as_given or graph.uses_as_given
            same_loop = {each for each, earlier in measures.passes.items() if earlier.site == measured.site}
            measures.may_be_reference = measures.may_be_reference or graph.has_old_beside_new(same_loop)
            # The last pass that is wanted is the one that failed.
            if self._request.lenient and (self._probes_left > 0 or number == max(self._request.wanted, default=0)):
                self._probe(graph)
        if number < _FIRST_PASSES or number in self._request.wanted:
            self._hooks += [_hook(node, partial(_note, measured, leaf)) for node, leaf in leaves.items()]
        else:
            self._latest.append(number)
            if len(self._latest) > _LAST_PASSES:
                del measures.passes[self._latest.popleft()]
        if measured.reused and not measures.strays:
            measures.strays.update(map(self.leaves.of, self._strays(graph)))
        measures.pass_count += 1

    def _probe(self, graph: PassGraph) -> None:
        self._probes_left -= 1
        # A reentrant checkpoint, for one, allows no pass but the program's own.
        with suppress(RuntimeError):
            self.measures.cancelling += lenient.cancelling_terms(graph)

    def _strays(self, graph: PassGraph) -> list[Tensor]:
        """Leaves behind a reused value that were made to learn, though no optimizer can have come by them."""
        behind = [node for node in graph.upstream(graph.reused - graph.successors.keys()) if node in graph.leaves]
        unheld = [node for node in behind if self.leaves.of(graph.leaves[node]) not in self.measures.held]
        strays = self.leaves.unregistered([graph.leaves[node] for node in unheld])
        # A constructor's own bare tensor, unless the program differentiates by it.
        if all(each.gradients for number, each in self.measures.passes.items() if number < self.measures.pass_count):
            bare = (node for node in unheld if not isinstance(graph.leaves[node], torch.nn.Parameter))
            strays += [graph.leaves[node] for node in bare if all(map(_is_from_constructor, graph.consumers[node]))]
        return strays

    def _notice_updates_by_hand(self) -> None:
        """By value, since a write through `.data` leaves no other sign."""
        measures = self.measures
        sizes = {leaf: size(tensor) for tensor, leaf in self.leaves.known.items() if leaf not in measures.held}
        changed = frozenset(leaf for leaf, now in sizes.items() if abs(self._checksums.get(leaf, now) - now) > 0)
        self._checksums = sizes
        if changed:
            measures.changed |= changed
            measures.passes[measures.pass_count - 1].updates.append(MeasuredUpdate(changed, changed))

    def _survey(self) -> None:
        before, found = self._in_sight, tensors_in_sight(sys._getframe())
        tensors = {
            name: tensor for name, tensor in found.items() if self.leaves.known.get(tensor) not in self.measures.held
        }
        now = self.measures.state = {name: fingerprint(tensor) for name, tensor in tensors.items()}
        kept = (name for name in now.keys() & before.keys() if before[name][0]() is tensors[name])
        self.measures.written = {name for name in kept if now[name] != before[name][1]}
        self._in_sight = {name: (weakref.ref(tensors[name]), now[name]) for name in now}

    def _updating(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        with quietly():
            for weight in parameters_of(optimizer):
                leaf = self.leaves.of(weight)
                if self._versions.pop(leaf, weight._version) != weight._version:
                    self.measures.written_before_update.add(leaf)

    def _updated(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        measures = self.measures
        with quietly():
            gradients = {self.leaves.of(each): each.grad for each in parameters_of(optimizer)}
            fed = {leaf: gradient for leaf, gradient in gradients.items() if gradient is not None}
            measures.first_gradients.update({leaf: size(fed[leaf]) for leaf in fed.keys() - measures.fed})
        measures.held.update(gradients)
        measures.fed.update(fed)
        measures.update_count += 1
        if measures.pass_count:
            update = MeasuredUpdate(frozenset(gradients), frozenset(fed))
            measures.passes[measures.pass_count - 1].updates.append(update)


def _variables() -> dict[int, str]:
    """A name for each tensor in sight. An attribute says more than a loop's variable, or an item of a list."""
    found = sorted(tensors_in_sight(sys._getframe()).items(), key=lambda pair: ("[" not in pair[0], "." in pair[0]))
    return {id(tensor): name for name, tensor in found}


def _hook(node: Node, function: Callable[..., None]) -> RemovableHandle:
    """The watch tells by PyTorch's count of hooks whether the program has set one, so ours are numbered apart."""
    programs, RemovableHandle.next_id = RemovableHandle.next_id, next(_HOOK_NUMBERS)
    try:
        return node.register_prehook(function)  # type: ignore[no-any-return]
    finally:
        RemovableHandle.next_id = programs


def _note(measured: MeasuredPass, leaf: Leaf, gradients: tuple[Tensor | None, ...]) -> None:
    if gradients[0] is not None:
        with quietly():
            new = fingerprint(gradients[0])
        # A nested pass may come by too.
        old = measured.gradients.get(leaf, Fingerprint(0, 0))
        measured.gradients[leaf] = Fingerprint(old.norm + new.norm, old.projection + new.projection)


def _is_from_constructor(node: Node) -> bool:
    stack = made_at(node)
    return stack is not None and stack.site is not None and stack.site.code.co_name == "__init__"
