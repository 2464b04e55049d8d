"""The tracker of a trial. It measures each pass's loss, graph and gradients, and each update."""

from __future__ import annotations

import gc
import sys
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial

from torch import Tensor
from torch.utils.hooks import RemovableHandle

from gradblame.compat.nodes import Node, made_at, sequence
from gradblame.compat.objects import is_module, registered
from gradblame.compat.reruns import uncounted_prehook, weak_reference
from gradblame.compat.samples import fingerprint
from gradblame.compat.tensors import quietly, shape_of, version
from gradblame.ledger.weights import Weight
from gradblame.names.lasting import names_of, tensors_in_sight
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.trackers.identities import HandUpdates, Identities
from gradblame.trials.graphs import PassGraph
from gradblame.trials.outcome import Fingerprint, Leaf, MeasuredPass, MeasuredUpdate, Measures

_FIRST_PASSES, _LAST_PASSES = 48, 12
# A search for names is slow. It is made for new leaves of any kind at first, and later only for new Parameters.
_SEARCHES_FOR_ANY, _MOST_SEARCHES = 3, 8
_SURVEYED_STEPS = (2, 3)


@dataclass
class PassMeasured:
    """An event, before an outermost pass runs."""

    graph: PassGraph
    number: int


class Measuring(Tracker):
    needs = (Identities, HandUpdates)
    is_light = True

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.measures = Measures()
        # The numbers of the passes to measure in full, besides the first ones.
        self.wanted: Collection[int] = ()
        # On the nodes of the last pass. They are removed before the next.
        self.hooks: list[RemovableHandle] = []
        self._identities = watch.get(Identities)
        self._leaves: weakref.WeakKeyDictionary[Weight, Leaf] = weakref.WeakKeyDictionary()
        self._searches = self._last_step = 0
        self._latest: deque[int] = deque()
        self._surveyed: dict[str, Callable[[], Tensor | None]] = {}
        self._is_in_module: dict[Leaf, bool] = {}
        # Of the Parameters, when a pass last reached them.
        self._versions: dict[Leaf, int] = {}

    def room(self) -> int:
        return 0

    def leaf_of(self, tensor: Tensor) -> Leaf | None:
        """None unless a pass has reached the tensor, or an optimizer has stepped with it."""
        weight = self.watch.accounts.get(tensor)
        return None if weight is None else self._leaves.get(weight)

    def _leaves_of(self, tensors: Iterable[Tensor]) -> list[Leaf]:
        pairs = [(self._identities.of(tensor), tensor) for tensor in tensors]
        new = {weight: tensor for weight, tensor in pairs if weight not in self._leaves}
        names = {}
        has_parameters = any(weight.is_parameter for weight in new)
        if new and self._searches < (_MOST_SEARCHES if has_parameters else _SEARCHES_FOR_ANY):
            self._searches += 1
            names = names_of(set(map(id, new.values())), self.locator)
        for weight, tensor in new.items():
            assert weight.lasting_key is not None
            shape, kind = shape_of(tensor), "Parameter" if weight.is_parameter else "tensor"
            name = f"`{names[id(tensor)]}`" if id(tensor) in names else f"a {kind} of shape {list(shape)}"
            self._leaves[weight] = Leaf(weight.lasting_key, name, shape, weight.is_parameter)
        return [self._leaves[weight] for weight, _ in pairs]

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> None:
        if event.active.record.parent is not None:
            return
        measures, number, step = self.measures, self.measures.pass_count, self.journal.step
        while self.hooks:
            self.hooks.pop().remove()
        self._note_updates_by_hand()
        if step != self._last_step and step in _SURVEYED_STEPS:
            self._survey()
        self._last_step = step
        updates = self.journal.updates
        graph = PassGraph(event.active.roots, number, updates[-1].sequence if updates else 0)
        leaves = dict(zip(graph.leaves, self._leaves_of(graph.leaves.values()), strict=True))
        self._versions |= {leaf: version(graph.leaves[node]) for node, leaf in leaves.items() if leaf.is_parameter}

        def saved(nodes: Iterable[Node]) -> list[int | Leaf]:
            return [leaves.get(node) or sequence(node) for node in nodes]

        measured = measures.passes[number] = MeasuredPass(
            # The pass's own record has the whole stack only in traced steps.
            site=id(self.locator.stack(sys._getframe())),
            step=step,
            losses=tuple(map(_size, event.active.roots)),
            after_update=bool(measures.update_count or measures.changed),
            roots=saved(graph.roots),
            inputs={sequence(node): saved(inputs) for node, inputs in graph.inputs.items() if node not in leaves},
            leaves=frozenset(leaves.values()),
            terms=saved(node for node, _ in graph.terms),
            reused=frozenset(saved(graph.reused)),
            carried=frozenset(saved(graph.successors)),
            recurrent=frozenset(saved(graph.recurrent)),
        )
        if graph.stale:
            measures.uses_as_given = measures.uses_as_given or graph.uses_as_given
            same_loop = {each for each, earlier in measures.passes.items() if earlier.site == measured.site}
            measures.may_be_reference = measures.may_be_reference or graph.uses_old_and_new(same_loop)
            measures.unregistered = measures.unregistered or self._unregistered(graph, leaves)
        self.watch.announce(PassMeasured(graph, number))
        if number < _FIRST_PASSES or number in self.wanted:
            self.hooks += [uncounted_prehook(node, partial(_note, measured, leaf)) for node, leaf in leaves.items()]
        else:
            self._latest.append(number)
            if len(self._latest) > _LAST_PASSES:
                del measures.passes[self._latest.popleft()]
        measures.pass_count += 1
        measures.optimizer_count = len(self.journal.optimizers)

    def _unregistered(self, graph: PassGraph, leaves: dict[Node, Leaf]) -> set[Leaf]:
        """The leaves of a reused value that are intended to learn, but that `model.parameters()` doesn't give."""
        measures = self.measures
        unheld = [node for node in graph.upstream(graph.stale) if node in leaves and leaves[node] not in measures.held]
        parameters = {leaves[node]: graph.leaves[node] for node in unheld if leaves[node].is_parameter}
        if parameters.keys() - self._is_in_module.keys():
            # A search, since copied and unpickled modules register nothing.
            modules = filter(is_module, gc.get_objects())
            owned = {id(each) for module in modules for _, each in registered(module, "_parameters")}
            for leaf, tensor in parameters.items():
                self._is_in_module[leaf] = id(tensor) in owned or self._identities.of(tensor).made is not None
        unregistered = {leaf for leaf in parameters if not self._is_in_module[leaf]}
        # `self.w = torch.randn(3, requires_grad=True) * 0.1`, unless the program uses `autograd.grad`.
        if all(each.gradients for number, each in measures.passes.items() if number < measures.pass_count):
            bare = (node for node in unheld if not leaves[node].is_parameter)
            unregistered.update(leaves[node] for node in bare if all(map(_is_from_constructor, graph.consumers[node])))
        return unregistered

    def _note_updates_by_hand(self) -> None:
        weights = [each for each in self.watch.get(HandUpdates).changed if each in self._leaves]
        if self.measures.held:
            # A target network changes too, but is not trained.
            weights = [each for each in weights if not each.is_written_without_gradient]
        if changed := frozenset(self._leaves[each] for each in weights):
            self.measures.changed |= changed
            self._add_update(MeasuredUpdate(changed, changed))

    def _add_update(self, update: MeasuredUpdate) -> None:
        if self.measures.pass_count:
            self.measures.passes[self.measures.pass_count - 1].updates.append(update)

    def _survey(self) -> None:
        """Measure the program's other tensors, such as buffers and running averages."""
        measures, found = self.measures, tensors_in_sight(self.locator)
        tensors = {name: tensor for name, tensor in found.items() if self.leaf_of(tensor) not in measures.held}
        before, measures.state = measures.state, {name: Fingerprint(*fingerprint(tensors[name])) for name in tensors}
        kept = (name for name in tensors.keys() & before.keys() if self._surveyed[name]() is tensors[name])
        measures.written = {name for name in kept if measures.state[name] != before[name]}
        self._surveyed = {name: weak_reference(tensor) for name, tensor in tensors.items()}

    @on(events.UpdateSeen)
    def _before_update(self, event: events.UpdateSeen) -> None:
        weights = event.update.optimizer.parameters
        for weight, leaf in zip(weights, self._leaves_of(weights), strict=True):
            if self._versions.pop(leaf, version(weight)) != version(weight):
                self.measures.written_before_update.add(leaf)

    @on(events.UpdateCounted)
    def _after_update(self, event: events.UpdateCounted) -> None:
        """Not before, since a closure runs its backward pass inside the update."""
        measures, weights = self.measures, event.update.optimizer.parameters
        leaves = self._leaves_of(weights)
        fed = {leaf: weight.grad for leaf, weight in zip(leaves, weights, strict=True) if weight.grad is not None}
        measures.first_gradients |= {leaf: _size(fed[leaf]) for leaf in fed.keys() - measures.fed}
        measures.held.update(leaves)
        measures.fed.update(fed)
        measures.update_count += 1
        self._add_update(MeasuredUpdate(frozenset(leaves), frozenset(fed)))


def _size(tensor: Tensor) -> float:
    """A single number with its sign, or else the norm."""
    norm, projection = fingerprint(tensor)
    return projection if tensor.numel() == 1 else norm


def _note(measured: MeasuredPass, leaf: Leaf, gradients: tuple[Tensor | None, ...]) -> None:
    if gradients[0] is not None:
        with quietly():
            norm, projection = fingerprint(gradients[0])
        # A nested pass may reach the leaf too.
        old = measured.gradients.get(leaf, Fingerprint(0, 0))
        measured.gradients[leaf] = Fingerprint(old.norm + norm, old.projection + projection)


def _is_from_constructor(node: Node) -> bool:
    stack = made_at(node)
    return stack is not None and stack.site is not None and stack.site.code.co_name == "__init__"
