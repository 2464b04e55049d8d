"""The facts about a pass that reaches an old graph: what changed since, and how the two passes relate."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cached_property

from torch import Tensor

from gradblame.compat.nodes import Node, made_at, operation, sequence
from gradblame.compat.tensors import memory_of
from gradblame.diagnose.seams import (
    Culprit,
    EarlierPasses,
    Seam,
    Use,
    assigned_names,
    find_use,
    seams_in_time,
)
from gradblame.diagnose.story import FindingBuilder, Scene
from gradblame.graph.walk import reach
from gradblame.names.holders import Holder
from gradblame.record.journal import Pass, Update, mark_of
from gradblame.record.passes import ActivePass
from gradblame.source.flow import user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import assigned_to


def _weight_change(scene: Scene, weights: Iterable[Tensor], since: Pass) -> CallStack | None:
    """The first write by hand to any of the weights after a pass, if a close watch saw one."""
    memories = {memory_of(weight) for weight in weights}
    writes = (each for each in scene.tracer.writes.log if each.passes > since.index and each.memory in memories)
    return next((write.stack for write in writes), None)


class Reuse:
    def __init__(
        self, scene: Scene, active: ActivePass, seams: list[Seam], earlier: EarlierPasses, builder: FindingBuilder
    ) -> None:
        self.scene, self.journal = scene, scene.journal
        self.active, self.graph, self.current = active, active.graph, active.record
        self.builder = builder
        self.earlier = seams[0].earlier
        self._pass_is_certain = earlier.is_certain(seams[0].source)
        self.culprit = Culprit(seams, scene.holders(self.builder))
        if self.earlier.parent is None and (moved := seams_in_time(self.graph, seams)) and moved != seams:
            later = Culprit(moved, self.culprit.holders)
            came_round = self.earlier.same_call(self.current) and self.earlier.update_count < self.current.update_count
            if later.recurs(self.graph) or (came_round and bool(self.journal.optimizers)):
                self.culprit = later
        self.seams, self.seam = self.culprit.seams, self.culprit.seams[0]
        self.recurs = self.culprit.recurs(self.graph)
        self.made = made_at(self.seam.source)
        self.use = self._use_of(self.seam)

    def _use_of(self, seam: Seam) -> Use | None:
        used = made_at(seam.consumer) if seam.consumer is not None else None
        return find_use(self.culprit, seam.source, used, self.current.stack, self.recurs)

    @cached_property
    def old_nodes(self) -> list[Node]:
        return self.graph.upstream(seam.source for seam in self.seams)

    @cached_property
    def weights(self) -> dict[int, Tensor]:
        """The leaves that the old tensors were computed from."""
        leaves = self.graph.leaves
        return {id(leaves[node]): leaves[node] for node in self.old_nodes if node in leaves}

    @cached_property
    def updates(self) -> list[Update]:
        return [
            each for each in self.journal.updates_since(self.earlier.update_count) if each.passes > self.earlier.index
        ]

    @cached_property
    def update(self) -> Update | None:
        """The first update of those weights since the earlier pass."""
        optimizers = {each.optimizer for each in self.updates}
        guilty = {each for each in optimizers if any(id(weight) in self.weights for weight in each.parameters)}
        return next((each for each in self.updates if each.optimizer in guilty), None)

    @cached_property
    def change(self) -> CallStack | None:
        """What changed the weights since, be it an optimizer or the user's own arithmetic."""
        if self.update is not None:
            return self.update.stack
        return _weight_change(self.scene, self.weights.values(), self.earlier)

    @property
    def same_loop(self) -> bool:
        """Whether this very call has made a pass since the old tensor was made."""
        since = (each for each in self.journal.passes if each.index >= self.earlier.index and each is not self.current)
        return self.earlier.same_call(self.current) or any(each.same_call(self.current) for each in since)

    @property
    def existed(self) -> bool:
        """Whether the tensor had been used for the failing loss before the earlier pass."""
        return self.seam.consumer is not None and sequence(self.seam.consumer) < self.earlier.sequence

    @property
    def _made_once(self) -> bool:
        return self.made is not None and self.made.whole and not any(piece.loops for piece in user_calls(self.made))

    def _is_hoisted(self, is_trained: bool) -> bool:
        """Whether a training loop comes back to a value from before it, even if no update has been seen yet."""
        if not self.same_loop or self.existed:
            return False
        if self.scene.recorder.is_in_closure:
            return True
        if not self.journal.optimizers:
            # Rows of a Jacobian, or saliency by class, come with no update at all.
            is_by_hand = any(
                each.passes > self.earlier.index for each in self.scene.tracer.writes.log if each.hits_weight
            )
            return is_by_hand or not self.earlier.marked
        is_training = self.current.fills_grad and bool(self._new_leaves() & self.journal.trained_parameters().keys())
        return (not is_trained and is_training) or (
            self._made_once and self.current.fills_grad and not self.journal.update_count
        )

    @property
    def _cell_ran_twice(self) -> bool:
        """A notebook compiles a cell anew each time that it is run."""
        first, again = self.earlier.stack.site, self.current.stack.site
        if first is None or again is None or first.code is again.code or not again.file.name.startswith("In["):
            return False
        return first.position == again.position and first.file.text == again.file.text

    @cached_property
    def _cache(self) -> Holder | None:
        """A dict that still holds the old tensor, which this forward pass took instead of computing it."""
        entries = (each.parent for each in self.culprit.exact if each.parent and isinstance(each.parent.thing, dict))
        cache = next(entries, None)
        return cache if cache is not None and not self.culprit.is_made_again_in(self.graph) else None

    @property
    def _is_used_after_its_pass(self) -> bool:
        """Whether one function makes the tensor, runs its pass, and only then computes something else from it."""
        if self.use is None or not self.use.sightings:
            return False
        use = self.use.piece
        made, passed = (
            [each for each in user_calls(stack) if each.scope is use.scope] for stack in (self.made, self.earlier.stack)
        )
        if not made or not passed or self.use.name not in [each.text for each in assigned_to(made[-1])]:
            return False
        return made[-1].line < passed[-1].line < use.line and made[-1].loops == use.loops

    def _distinct_uses(self) -> list[Use]:
        by_place = {(made_at(seam.consumer), made_at(seam.source)): seam for seam in self.seams if seam.consumer}
        uses = (self._use_of(seam) for seam in list(by_place.values())[:50])
        return sorted({use.target: use for use in uses if use}.values(), key=lambda use: use.target.line)

    @property
    def _accumulates(self) -> bool:
        """Whether the old tensor is a running sum that the failing loss adds to."""
        statement = self.use.piece.statement.node if self.use else None
        is_sum = operation(self.seam.consumer) == "Add" and all(each.thing.numel() == 1 for each in self.culprit.held)
        return (
            is_sum
            and self.use is not None
            and (isinstance(statement, ast.AugAssign) or self.use.name in assigned_names(made_at(self.seam.consumer)))
        )

    def _new_leaves(self) -> set[int]:
        sources = {seam.source for seam in self.seams}
        new = reach(self.graph.roots, lambda node: [each for each in self.graph.inputs[node] if each not in sources])
        return {id(self.graph.leaves[node]) for node in new if node in self.graph.leaves}

    def _fed_otherwise(self) -> bool:
        return self.weights.keys() <= self._new_leaves()

    def _trains_others(self) -> bool:
        """Whether the failing loss has weights of its own to train."""
        return bool((self._new_leaves() - self.weights.keys()) & self.journal.trained_parameters().keys())

    def _entry(self) -> Use | None:
        """Where the tensor went into the earlier pass's loss."""
        mark = mark_of(self.seam.source)
        return find_use(self.culprit, self.seam.source, mark[1], self.earlier.stack, False) if mark else None
