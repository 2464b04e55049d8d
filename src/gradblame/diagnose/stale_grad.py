"""stale-grad: `.grad` is applied twice, cleared unused, or holds another loss's gradient."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from torch import Tensor, nn

from gradblame.compat.nodes import custom_function, made_at, operation
from gradblame.compat.tensors import identity, is_readable, memory_of, version
from gradblame.diagnose.story import Detector, FindingBuilder
from gradblame.record.evidence import Evidence
from gradblame.record.journal import OptimizerRef, Pass, Update
from gradblame.record.passes import ActivePass
from gradblame.report.remedies import ClearGradients, listed
from gradblame.source.sites import CallStack
from gradblame.source.syntax import operands_of, source_at

# Skipping a bad batch, or dropping the rest of an epoch, also discards gradients, but seldom.
_FEWEST_DISCARDS, _SHARE_DISCARDED = 3, 0.45


@dataclass(eq=False)
class _Share:
    """What one pass added to the `.grad` of some weights."""

    by: Pass
    weights: set[int]
    # Leaves that are no weights, such as an input under attack.
    inputs: set[int]
    # Something else may have taken the gradients: a hook, or the program itself.
    consumed: bool
    is_weighted: bool
    # The updates that applied it; None stands for one by hand.
    applied: dict[OptimizerRef | None, CallStack] = field(default_factory=dict)
    cleared: set[int] = field(default_factory=set)


def _state(weight: Tensor) -> tuple[int, int] | None:
    grad = weight.grad
    return None if grad is None else (identity(grad), version(grad))


def _is_cleared(weight: Tensor) -> bool:
    grad = weight.grad
    return grad is None or (is_readable(grad) and not grad.any())


def _is_weighted(active: ActivePass) -> bool:
    """Whether the user scales the loss by a constant, as for one part of a sum. An attack has no use for that."""
    graph = active.graph
    return any(
        operation(root) in ("Div", "Mul") and len(graph.inputs[root]) == 1 and not (made and made.library)
        for root, made in ((root, made_at(root)) for root in graph.roots)
    )


class StaleGrads(Detector):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        # For each weight's id: the shares that its `.grad` holds, and how `.grad` was when last seen.
        self._shares: dict[int, list[_Share]] = {}
        self._states: dict[int, tuple[int, int] | None] = {}
        self._clears: dict[int, CallStack] = {}
        self._passes: Counter[CallStack] = Counter()
        self._discards: dict[CallStack, list[int]] = defaultdict(list)
        self._mixed: list[tuple[Update, _Share, _Share, set[int]]] = []
        self._last: _Share | None = None
        self._sightings: Counter[object] = Counter()

    def opened(self) -> Iterable[FindingBuilder]:
        self._shares.clear()
        self._mixed.clear()
        self._passes.clear()
        self._discards.clear()
        return ()

    def before_pass(self, active: ActivePass) -> Iterable[FindingBuilder]:
        if active.record.parent is None and active.record.fills_grad:
            yield from self._judge_mixed()
            trained = self.journal.trained_parameters()
            by_hand = [leaf for key, leaf in active.fed.items() if key not in trained and key in self._shares]
            yield from self._updates_by_hand(by_hand)
            yield from self._look([*trained.values(), *by_hand])

    def after_pass(self, active: ActivePass, result: Any) -> Iterable[FindingBuilder]:
        record = active.record
        if not record.fills_grad or record.parent is not None:
            return ()
        trained = self.journal.trained_parameters()
        weights = {
            key: leaf
            for key, leaf in active.fed.items()
            if key in trained or not trained or isinstance(leaf, nn.Parameter)
        }
        hooked = self.tracer.grads.hooked >= record.index - 1 or any(
            getattr(custom_function(node), "__name__", "") == "BackwardHookFunction" for node in active.executed
        )
        share = _Share(record, set(weights), active.fed.keys() - weights.keys(), hooked, _is_weighted(active))
        self._last = share
        self._passes[record.stack] += 1
        for key, weight in weights.items():
            # However long the program never clears, the oldest and the newest shares tell the story.
            shares = self._shares.setdefault(key, [])
            shares[8:-8] = []
            shares.append(share)
            self._states[key] = _state(weight)
            if (clear := self.tracer.grads.cleared.pop(key, None)) is not None:
                self._clears[key] = clear
        if len(self._shares) > 100_000:
            self._shares.clear()
            self._states.clear()
        return ()

    def _look(self, weights: Iterable[Tensor], trust_versions: bool = False) -> Iterable[FindingBuilder]:
        """Find out which gradients were cleared or reworked since they were last seen."""
        grads = self.tracer.grads
        for weight in weights:
            key = id(weight)
            shares = self._shares.get(key)
            if not shares:
                continue
            grad, before, now = weight.grad, self._states.get(key), _state(weight)
            if trust_versions and now == before:
                continue
            self._states[key] = now
            if grad is not None and is_readable(grad) and grad.any():
                replaced = before is None or now is None or before[0] != now[0]
                # Set anew, or scaled down after its update as a kind of momentum: the program's own doing.
                is_reworked = grads.read.get(key, -1) > shares[-1].by.index and shares[-1].applied
                if replaced or (is_reworked and (now != before or self._was_just_written(grad))):
                    for share in self._shares.pop(key):
                        share.consumed = True
                continue
            for share in self._shares.pop(key):
                share.consumed |= grads.read.get(key, -1) > share.by.index or key not in grads.cleared
                share.cleared.add(key)
                if share.cleared == share.weights and not share.applied:
                    yield from self._discarded(share, key)

    def _was_just_written(self, grad: Tensor) -> bool:
        """Since the last update. A write through `.data` does not show in the version."""
        recent = takewhile(
            lambda each: each.update_count == self.journal.update_count, reversed(self.tracer.writes.log)
        )
        return any(each.memory == memory_of(grad) for each in recent)

    def _discarded(self, share: _Share, key: int) -> Iterable[FindingBuilder]:
        stack, grads = share.by.stack, self.tracer.grads
        if (
            share.consumed
            or self._was_probe(share)
            or not self.journal.optimizers
            or self.tracer.blind_at >= share.by.update_count
        ):
            return
        ticks = self._discards[stack]
        ticks.append(share.by.update_count)
        often = len(ticks) >= max(_FEWEST_DISCARDS, _SHARE_DISCARDED * self._passes[stack]) and len(set(ticks)) > 2
        update = next(
            (each for each in reversed(self.journal.updates) if any(id(p) == key for p in each.optimizer.parameters)),
            None,
        )
        # People call a closure once more just to see the loss.
        if not often or update is None or update.had_closure or _is_gated_by_a_measure(update.stack, stack):
            return
        if not self._is_first(("discarded", stack)):
            return
        builder = self.scene.builder("stale-grad", "warning")
        clear = grads.cleared[key]
        builder.message = "gradients are cleared before any update has used them"
        builder.add_event("passed", stack, "computed here", self.journal.step_at(share.by.update_count))
        builder.add_event("cleared", clear, "cleared here, unused", builder.step, blamed=True)
        builder.add_event("updated", update.stack, "so this update never sees them", builder.step)
        builder.notes.append(f"so far that happened to {len(ticks)} of that line's {self._passes[stack]} passes.")
        builder.remedies.append(
            ClearGradients(_optimizer_of(update.stack), stack.spans, update.stack.spans, False, clear.spans)
        )
        self._name(builder, share.weights)
        yield builder

    def _was_probe(self, share: _Share) -> bool:
        """Whether the pass was made for an input's gradient."""
        return any(self.tracer.grads.read.get(key, -1) > share.by.index for key in share.inputs)

    def _is_first(self, what: object, needed: int = 1) -> bool:
        self._sightings[what] += 1
        return self._sightings[what] == needed

    def updating(self, update: Update) -> Iterable[FindingBuilder]:
        if not self.scene.recorder.tracing:
            return
        weights = update.optimizer.parameters
        last = self._last
        had = [
            each
            for each in weights
            if last and update.optimizer not in last.applied and last in self._shares.get(id(each), ())
        ]
        yield from self._look(weights, trust_versions=True)
        holding = [each for each in weights if self._shares.get(id(each))]
        # A gradient that the program has put in its place is not cleared.
        is_empty = bool(had) and not holding and all(map(_is_cleared, had))
        if last is not None and is_empty and self._is_first(("empty", update.optimizer), needed=3):
            yield from self._tell_empty(update, last.by, had)
        if last is not None and not had and not holding:
            # The pass was meant for this update and does not reach its weights: a cut, not a misplaced clear.
            last.consumed = True
        self._note_mixed(update, holding)
        yield from self._apply(holding, update.optimizer, update.stack)

    def updated(self, update: Update) -> Iterable[FindingBuilder]:
        # Some optimizers work on `.grad` in place.
        self._states.update(
            {id(each): _state(each) for each in update.optimizer.parameters if id(each) in self._shares}
        )
        return ()

    def _tell_empty(self, update: Update, last: Pass, had: list[Tensor]) -> Iterable[FindingBuilder]:
        clear = self.tracer.grads.cleared.get(id(had[0]))
        if clear is None or id(had[0]) in self.tracer.grads.read:
            return
        builder = self.scene.builder("stale-grad", "warning")
        builder.message = "gradients are cleared between the backward pass and the update"
        builder.add_event("passed", last.stack, "computed here", builder.step)
        builder.add_event("cleared", clear, "cleared here, unused", builder.step, blamed=True)
        builder.add_event("updated", update.stack, "so this update has nothing to apply", builder.step)
        builder.remedies.append(
            ClearGradients(_optimizer_of(update.stack), last.stack.spans, update.stack.spans, False, clear.spans)
        )
        self._name(builder, {id(each) for each in had})
        yield builder

    def _updates_by_hand(self, weights: list[Tensor]) -> Iterable[FindingBuilder]:
        last = self.journal.pass_count - 1
        writes = {each.memory: each for each in self.tracer.writes.log if each.passes == last} if weights else {}
        written = [
            each for each in weights if memory_of(each) in writes and self.tracer.grads.read.get(id(each)) == last
        ]
        if written:
            yield from self._apply(written, None, writes[memory_of(written[0])].stack)

    def _apply(
        self, weights: list[Tensor], optimizer: OptimizerRef | None, stack: CallStack
    ) -> Iterable[FindingBuilder]:
        again = [
            each
            for each in weights
            if len(shares := self._shares[id(each)]) > 1
            and optimizer in shares[0].applied
            and optimizer not in shares[-1].applied
        ]
        if again and self._is_first(("twice", optimizer or stack), needed=1 if optimizer else 2):
            yield self._tell_twice(again, optimizer, stack)
        for share in {share for each in weights for share in self._shares[id(each)]}:
            share.applied.setdefault(optimizer, stack)

    def _tell_twice(self, weights: list[Tensor], optimizer: OptimizerRef | None, update: CallStack) -> FindingBuilder:
        key = id(weights[0])
        old, new = self._shares[key][0], self._shares[key][-1]
        clear = self._clears.get(key) or self.tracer.grads.cleared.get(key)
        builder = self.scene.builder("stale-grad", "warning")
        builder.message = "an update applies gradients that an earlier update has already applied"
        then = self.journal.step_at(old.by.update_count)
        builder.add_event("cleared", clear, "cleared here, but not after each update", blamed=True)
        builder.add_event("updated", old.applied[optimizer], "applied here, and left in `.grad`", then)
        builder.add_event("passed", new.by.stack, "this pass adds to them", builder.step, blamed=clear is None)
        builder.add_event("updated", update, "applied again here", builder.step)
        if optimizer is None:
            builder.help.append("set `.grad = None`, or call `.grad.zero_()`, after each update.")
        else:
            builder.remedies.append(
                ClearGradients(
                    _optimizer_of(update), new.by.stack.spans, update.spans, False, clear.spans if clear else []
                )
            )
        self._name(builder, {id(each) for each in weights})
        return builder

    def _note_mixed(self, update: Update, holding: list[Tensor]) -> None:
        """An earlier pass that was made for something else, and covers every weight that this update's own does."""
        if not holding:
            return
        shares = self._shares[id(holding[0])]
        own, keys = shares[-1], {id(each) for each in holding}
        for other in shares[:-1]:
            served_another = any(
                each.optimizer in other.applied and other.by.index < each.passes <= own.by.index
                for each in self.journal.updates_since(other.by.update_count)
            )
            is_repeated = sum(each.by.same_call(other.by) for each in shares) > 1
            attack = is_repeated and self._was_probe(other) and not other.is_weighted
            if (
                update.optimizer not in other.applied
                and not other.by.same_call(own.by)
                and keys <= other.weights
                and (served_another or attack)
            ):
                self._mixed.append((update, other, own, keys))
                return

    def _judge_mixed(self) -> Iterable[FindingBuilder]:
        """A shared trunk takes both losses on purpose; then the second pass also serves another optimizer."""
        mixed, self._mixed = self._mixed, []
        for update, other, own, keys in mixed:
            if len(own.applied) > 1 or not self._is_first(("mixed", update.optimizer), needed=2):
                continue
            builder = self.scene.builder("stale-grad", "warning")
            builder.message = "an update also applies the gradients of a pass that was made for something else"
            then = self.journal.step_at(other.by.update_count)
            builder.add_event(
                "passed", other.by.stack, "this pass leaves gradients on those weights too", then, blamed=True
            )
            for optimizer, stack in other.applied.items():
                builder.add_event(
                    "updated",
                    stack if optimizer is not update.optimizer else None,
                    "this is the update that it was for",
                    then,
                )
            step = self.journal.step_at(update.update_count)
            builder.add_event("passed", own.by.stack, "their own loss adds to those", step)
            builder.add_event("updated", update.stack, "the sum is applied here", step)
            builder.remedies.append(
                ClearGradients(_optimizer_of(update.stack), own.by.stack.spans, update.stack.spans, True)
            )
            self._name(builder, keys)
            yield builder

    def finish(self, whole_run: bool) -> Iterable[FindingBuilder]:
        return self._judge_mixed()

    def _name(self, builder: FindingBuilder, weights: set[int]) -> None:
        builder.name(*self.scene.holders(builder).names_by_id(weights).values())
        if builder.names:
            builder.notes.append(f"this concerns {listed(builder.names)}.")


def _is_gated_by_a_measure(update: CallStack, backward: CallStack) -> bool:
    """Whether the update is made only if the loss or a score allows, as for a discriminator."""
    step, call = source_at(update.site), source_at(backward.site)
    if step is None or call is None:
        return False
    losses = {each.text for each in operands_of(call)}
    tests = (node for outer in step.around() if isinstance(outer, ast.If) for node in ast.walk(outer.test))
    return any(type(getattr(node, "value", None)) is float or ast.unparse(node) in losses for node in tests)


def _optimizer_of(update: CallStack) -> str:
    """`opt`, from `opt.step()` or `scaler.step(opt)`."""
    piece = source_at(update.site)
    call = piece.node if piece else None
    if (
        piece is None
        or not isinstance(call, ast.Call)
        or not isinstance(call.func, ast.Attribute)
        or call.func.attr != "step"
    ):
        return "optimizer"
    is_scaler = call.args and "scaler" in piece.at(call.func.value).text.lower()
    return piece.at(call.args[0] if is_scaler else call.func.value).text
