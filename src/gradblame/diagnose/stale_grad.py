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
from gradblame.diagnose.story import Detector, Scene, Story
from gradblame.record.journal import Pass, Trainer, Update
from gradblame.record.passes import Running
from gradblame.report.remedies import ClearGradients, listed
from gradblame.source.sites import Trace
from gradblame.source.syntax import operands_of, piece_at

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
    applied: dict[Trainer | None, Trace] = field(default_factory=dict)
    cleared: set[int] = field(default_factory=set)


def _state(weight: Tensor) -> tuple[int, int] | None:
    grad = weight.grad
    return None if grad is None else (identity(grad), version(grad))


def _is_cleared(weight: Tensor) -> bool:
    grad = weight.grad
    return grad is None or (is_readable(grad) and not grad.any())


def _is_weighted(running: Running) -> bool:
    """Whether the user scales the loss by a constant, as for one part of a sum. An attack has no use for that."""
    graph = running.graph
    return any(
        operation(root) in ("Div", "Mul") and len(graph.inputs[root]) == 1 and not (made and made.library)
        for root, made in ((root, made_at(root)) for root in graph.roots)
    )


class StaleGrads(Detector):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        # For each weight's id: the shares that its `.grad` holds, and how `.grad` was when last seen.
        self._shares: dict[int, list[_Share]] = {}
        self._states: dict[int, tuple[int, int] | None] = {}
        self._clears: dict[int, Trace] = {}
        self._passes: Counter[Trace] = Counter()
        self._discards: dict[Trace, list[int]] = defaultdict(list)
        self._mixed: list[tuple[Update, _Share, _Share, set[int]]] = []
        self._last: _Share | None = None
        self._sightings: Counter[object] = Counter()

    def opened(self) -> Iterable[Story]:
        self._shares.clear()
        self._mixed.clear()
        self._passes.clear()
        self._discards.clear()
        return ()

    def before_pass(self, running: Running) -> Iterable[Story]:
        if running.record.parent is None and running.record.fills_grad:
            yield from self._judge_mixed()
            trained = self.journal.trained_parameters()
            by_hand = [leaf for key, leaf in running.fed.items() if key not in trained and key in self._shares]
            yield from self._updates_by_hand(by_hand)
            yield from self._look([*trained.values(), *by_hand])

    def after_pass(self, running: Running, result: Any) -> Iterable[Story]:
        record = running.record
        if not record.fills_grad or record.parent is not None:
            return ()
        trained = self.journal.trained_parameters()
        weights = {
            key: leaf
            for key, leaf in running.fed.items()
            if key in trained or not trained or isinstance(leaf, nn.Parameter)
        }
        hooked = self.probe.grads.hooked >= record.index - 1 or any(
            getattr(custom_function(node), "__name__", "") == "BackwardHookFunction" for node in running.executed
        )
        share = _Share(record, set(weights), running.fed.keys() - weights.keys(), hooked, _is_weighted(running))
        self._last = share
        self._passes[record.trace] += 1
        for key, weight in weights.items():
            # However long the program never clears, the oldest and the newest shares tell the story.
            shares = self._shares.setdefault(key, [])
            shares[8:-8] = []
            shares.append(share)
            self._states[key] = _state(weight)
            if (clear := self.probe.grads.cleared.pop(key, None)) is not None:
                self._clears[key] = clear
        if len(self._shares) > 100_000:
            self._shares.clear()
            self._states.clear()
        return ()

    def _look(self, weights: Iterable[Tensor], trust_versions: bool = False) -> Iterable[Story]:
        """Find out which gradients were cleared or reworked since they were last seen."""
        grads = self.probe.grads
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
        recent = takewhile(lambda each: each.tick == self.journal.tick, reversed(self.probe.writes.log))
        return any(each.memory == memory_of(grad) for each in recent)

    def _discarded(self, share: _Share, key: int) -> Iterable[Story]:
        trace, grads = share.by.trace, self.probe.grads
        if (
            share.consumed
            or self._was_probe(share)
            or not self.journal.trainers
            or self.probe.blind_at >= share.by.tick
        ):
            return
        ticks = self._discards[trace]
        ticks.append(share.by.tick)
        often = len(ticks) >= max(_FEWEST_DISCARDS, _SHARE_DISCARDED * self._passes[trace]) and len(set(ticks)) > 2
        update = next(
            (each for each in reversed(self.journal.updates) if any(id(p) == key for p in each.trainer.parameters)),
            None,
        )
        # People call a closure once more just to see the loss.
        if not often or update is None or update.had_closure or _is_gated_by_a_measure(update.trace, trace):
            return
        if not self._is_first(("discarded", trace)):
            return
        story = self.scene.story("stale-grad", "warning")
        clear = grads.cleared[key]
        story.message = "gradients are cleared before any update has used them"
        story.tell("passed", trace, "computed here", self.journal.step_at(share.by.tick))
        story.tell("cleared", clear, "cleared here, unused", story.step, blamed=True)
        story.tell("updated", update.trace, "so this update never sees them", story.step)
        story.notes.append(f"so far that happened to {len(ticks)} of that line's {self._passes[trace]} passes.")
        story.remedies.append(
            ClearGradients(_optimizer_of(update.trace), trace.spans, update.trace.spans, False, clear.spans)
        )
        self._name(story, share.weights)
        yield story

    def _was_probe(self, share: _Share) -> bool:
        """Whether the pass was made for an input's gradient."""
        return any(self.probe.grads.read.get(key, -1) > share.by.index for key in share.inputs)

    def _is_first(self, what: object, needed: int = 1) -> bool:
        self._sightings[what] += 1
        return self._sightings[what] == needed

    def updating(self, update: Update) -> Iterable[Story]:
        if not self.scene.recorder.close:
            return
        weights = update.trainer.parameters
        last = self._last
        had = [
            each
            for each in weights
            if last and update.trainer not in last.applied and last in self._shares.get(id(each), ())
        ]
        yield from self._look(weights, trust_versions=True)
        holding = [each for each in weights if self._shares.get(id(each))]
        # A gradient that the program has put in its place is not cleared.
        is_empty = bool(had) and not holding and all(map(_is_cleared, had))
        if last is not None and is_empty and self._is_first(("empty", update.trainer), needed=3):
            yield from self._tell_empty(update, last.by, had)
        if last is not None and not had and not holding:
            # The pass was meant for this update and does not reach its weights: a cut, not a misplaced clear.
            last.consumed = True
        self._note_mixed(update, holding)
        yield from self._apply(holding, update.trainer, update.trace)

    def updated(self, update: Update) -> Iterable[Story]:
        # Some optimizers work on `.grad` in place.
        self._states.update({id(each): _state(each) for each in update.trainer.parameters if id(each) in self._shares})
        return ()

    def _tell_empty(self, update: Update, last: Pass, had: list[Tensor]) -> Iterable[Story]:
        clear = self.probe.grads.cleared.get(id(had[0]))
        if clear is None or id(had[0]) in self.probe.grads.read:
            return
        story = self.scene.story("stale-grad", "warning")
        story.message = "gradients are cleared between the backward pass and the update"
        story.tell("passed", last.trace, "computed here", story.step)
        story.tell("cleared", clear, "cleared here, unused", story.step, blamed=True)
        story.tell("updated", update.trace, "so this update has nothing to apply", story.step)
        story.remedies.append(
            ClearGradients(_optimizer_of(update.trace), last.trace.spans, update.trace.spans, False, clear.spans)
        )
        self._name(story, {id(each) for each in had})
        yield story

    def _updates_by_hand(self, weights: list[Tensor]) -> Iterable[Story]:
        last = self.journal.pass_count - 1
        writes = {each.memory: each for each in self.probe.writes.log if each.passes == last} if weights else {}
        written = [
            each for each in weights if memory_of(each) in writes and self.probe.grads.read.get(id(each)) == last
        ]
        if written:
            yield from self._apply(written, None, writes[memory_of(written[0])].trace)

    def _apply(self, weights: list[Tensor], trainer: Trainer | None, trace: Trace) -> Iterable[Story]:
        again = [
            each
            for each in weights
            if len(shares := self._shares[id(each)]) > 1
            and trainer in shares[0].applied
            and trainer not in shares[-1].applied
        ]
        if again and self._is_first(("twice", trainer or trace), needed=1 if trainer else 2):
            yield self._tell_twice(again, trainer, trace)
        for share in {share for each in weights for share in self._shares[id(each)]}:
            share.applied.setdefault(trainer, trace)

    def _tell_twice(self, weights: list[Tensor], trainer: Trainer | None, update: Trace) -> Story:
        key = id(weights[0])
        old, new = self._shares[key][0], self._shares[key][-1]
        clear = self._clears.get(key) or self.probe.grads.cleared.get(key)
        story = self.scene.story("stale-grad", "warning")
        story.message = "an update applies gradients that an earlier update has already applied"
        then = self.journal.step_at(old.by.tick)
        story.tell("cleared", clear, "cleared here, but not after each update", blamed=True)
        story.tell("updated", old.applied[trainer], "applied here, and left in `.grad`", then)
        story.tell("passed", new.by.trace, "this pass adds to them", story.step, blamed=clear is None)
        story.tell("updated", update, "applied again here", story.step)
        if trainer is None:
            story.help.append("set `.grad = None`, or call `.grad.zero_()`, after each update.")
        else:
            story.remedies.append(
                ClearGradients(
                    _optimizer_of(update), new.by.trace.spans, update.spans, False, clear.spans if clear else []
                )
            )
        self._name(story, {id(each) for each in weights})
        return story

    def _note_mixed(self, update: Update, holding: list[Tensor]) -> None:
        """An earlier pass that was made for something else, and covers every weight that this update's own does."""
        if not holding:
            return
        shares = self._shares[id(holding[0])]
        own, keys = shares[-1], {id(each) for each in holding}
        for other in shares[:-1]:
            served_another = any(
                each.trainer in other.applied and other.by.index < each.passes <= own.by.index
                for each in self.journal.updates_since(other.by.tick)
            )
            is_repeated = sum(each.by.same_call(other.by) for each in shares) > 1
            attack = is_repeated and self._was_probe(other) and not other.is_weighted
            if (
                update.trainer not in other.applied
                and not other.by.same_call(own.by)
                and keys <= other.weights
                and (served_another or attack)
            ):
                self._mixed.append((update, other, own, keys))
                return

    def _judge_mixed(self) -> Iterable[Story]:
        """A shared trunk takes both losses on purpose; then the second pass also serves another optimizer."""
        mixed, self._mixed = self._mixed, []
        for update, other, own, keys in mixed:
            if len(own.applied) > 1 or not self._is_first(("mixed", update.trainer), needed=2):
                continue
            story = self.scene.story("stale-grad", "warning")
            story.message = "an update also applies the gradients of a pass that was made for something else"
            then = self.journal.step_at(other.by.tick)
            story.tell("passed", other.by.trace, "this pass leaves gradients on those weights too", then, blamed=True)
            for trainer, trace in other.applied.items():
                story.tell(
                    "updated",
                    trace if trainer is not update.trainer else None,
                    "this is the update that it was for",
                    then,
                )
            step = self.journal.step_at(update.tick)
            story.tell("passed", own.by.trace, "their own loss adds to those", step)
            story.tell("updated", update.trace, "the sum is applied here", step)
            story.remedies.append(
                ClearGradients(_optimizer_of(update.trace), own.by.trace.spans, update.trace.spans, True)
            )
            self._name(story, keys)
            yield story

    def finish(self, whole_run: bool) -> Iterable[Story]:
        return self._judge_mixed()

    def _name(self, story: Story, weights: set[int]) -> None:
        story.name(*self.scene.holders(story).names_by_id(weights).values())
        if story.names:
            story.notes.append(f"this concerns {listed(story.names)}.")


def _is_gated_by_a_measure(update: Trace, backward: Trace) -> bool:
    """Whether the update is made only if the loss or a score allows, as for a discriminator."""
    step, call = piece_at(update.site), piece_at(backward.site)
    if step is None or call is None:
        return False
    losses = {each.text for each in operands_of(call)}
    tests = (node for outer in step.around() if isinstance(outer, ast.If) for node in ast.walk(outer.test))
    return any(type(getattr(node, "value", None)) is float or ast.unparse(node) in losses for node in tests)


def _optimizer_of(update: Trace) -> str:
    """`opt`, from `opt.step()` or `scaler.step(opt)`."""
    piece = piece_at(update.site)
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
