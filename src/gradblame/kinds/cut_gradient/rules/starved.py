"""An optimizer's weights that never get a gradient, because of a cut or because the model no longer uses them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from torch import Tensor, is_grad_enabled
from torch.optim import Optimizer

from gradblame.compat.cuts import CutKind
from gradblame.compat.errors import Failure
from gradblame.compat.nodes import LEAF_SEQUENCE
from gradblame.compat.operations import OpKind
from gradblame.compat.tensors import distinct, is_readable, memory_of, version
from gradblame.kinds.cut_gradient.rules.blame import (
    is_frameworks,
    is_guess,
    latest_uses,
    likeliest,
    other_caller,
    variable_in,
)
from gradblame.kinds.cut_gradient.words.causes import NothingToScale, Replaced, Starved
from gradblame.ledger.journal import Replacement
from gradblame.ledger.records import OptimizerRef
from gradblame.ledger.weights import Ledger, Weight
from gradblame.names.holders import Holders
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.source.sites import CallStack
from gradblame.trackers.bookkeeper import Bookkeeper
from gradblame.trackers.origins.cuts import Cut, Doubt
from gradblame.trackers.origins.origins import Origins
from gradblame.trackers.origins.round_trips import is_before
from gradblame.trackers.registrations import Registrations

# After so many steps the cuts are known, so a weight with no gradient and no cut is simply unused.
_CUTS_KNOWN_AT = 2
# A weight that joins the optimizer after this share of the run, and so many more steps, was not watched for long.
_LATE_SHARE, _LATE_STEPS = 0.5, 3
_WEIGHTS_PER_UPDATE = 256


@dataclass(eq=False)
class _Waiting:
    """Weights that have had no gradient so far, and the cause to report if that lasts."""

    cause: Starved | Replaced
    # For each: its name, and its version and memory, which change if something else sets it.
    weights: dict[Weight, tuple[str | None, tuple[int, int]]]
    # The number of passes when they were first missed. Earlier writes only initialised them.
    since: int

    def drop_if_changed(self, weight: Weight, param: Tensor) -> None:
        """It may have a gradient by now, be frozen, or be set by other means as a teacher's weights are."""
        is_written = weight.written is not None and weight.written.passes >= self.since
        if not param.requires_grad or param.grad is not None or is_written or _state(param) != self.weights[weight][1]:
            del self.weights[weight]


def _state(param: Tensor) -> tuple[int, int]:
    return version(param), memory_of(param)


def _has_stopped_training(ledger: Ledger, params: dict[Weight, Tensor]) -> bool:
    """Whether earlier updates found gradients, and this one finds only None, or the zeros that `zero_grad` left."""
    if ledger.applications[-1].found or not any(weight.updates for weight in params):
        return False
    grad = next((param.grad for param in params.values() if param.grad is not None), None)
    return grad is None or (is_readable(grad) and not distinct(grad).any())


class StarvedWeights(Tracker):
    """It waits for the end of the run, since an expert of a mixture may be unused for a long time."""

    needs = (Registrations, Bookkeeper, Origins)
    kinds = frozenset({OpKind.COMPUTE})

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        # The weights that have had a gradient, or are already waiting.
        self._settled: set[Weight] = set()
        self._waiting: Suspicion[_Waiting] = Suspicion(watch, lambda waiting: bool(waiting.weights))
        # In untraced steps, only the parameters with these ids are looked up.
        self._waiting_ids: set[int] = set()
        # Some code goes on using a parameter that it has taken out of its module.
        self._still_used: set[Replacement] = set()
        # Where a waiting weight was first seen to go into a graph.
        self._used: dict[Weight, CallStack] = {}

    def after(self, call: Call) -> None:
        if self._waiting_ids and call.outputs and call.outputs[0].requires_grad and is_grad_enabled():
            for each in call.inputs:
                if id(each) in self._waiting_ids and (weight := self.watch.accounts.of(each)) not in self._used:
                    self._used[weight] = self.locator.stack(call.frame)

    def room(self) -> int:
        return 0 if self._waiting.standing() else super().room()

    @on(events.UpdateStarting)
    @on(events.UntracedUpdate)
    def _update_starting(self, event: events.UpdateStarting | events.UntracedUpdate) -> Found:
        if not self.watch.tracing and self.room():
            return
        update, watch = event.update, self.watch
        optimizer, at = update.optimizer, update.stack
        params = {watch.accounts.of(p): p for p in (optimizer.parameters if watch.tracing else self._due(optimizer))}
        for waiting in self._waiting.standing():
            for weight in waiting.weights.keys() & params:
                waiting.drop_if_changed(weight, params[weight])
        self._waiting_ids.difference_update(id(param) for param in params.values() if param.grad is not None)
        if not watch.tracing or not update.passes:
            return
        yield from self._replaced(optimizer, at, params)
        unfed = {weight: param for weight, param in params.items() if param.grad is None and param.requires_grad}
        if (
            optimizer.updates
            and _has_stopped_training(watch.ledger, params)
            and self._waiting.sighted(optimizer, needed=1)
        ):
            yield from self._left_behind(optimizer, at, params)
        self._reopen_if_cut(params)
        # A gradient that was cleared too early is reported as stale-grad.
        self._settled.update(*watch.ledger.applications[-1].lost.values())
        self._settled.update(weight for weight, param in params.items() if param.grad is not None)
        unfed = {weight: param for weight, param in unfed.items() if weight not in self._settled}
        while unfed and ((cut := self._cut_off(unfed)) or self.journal.steps >= _CUTS_KNOWN_AT):
            lost = {weight: unfed.pop(weight) for weight in list(unfed) if not cut or cut.site.feeds_loss(weight)}
            cause, names = self._cause(optimizer, at, lost, cut)
            self._hold(cause, lost, names)

    def _due(self, optimizer: OptimizerRef) -> list[Tensor]:
        """A gradient may be there for one update only. Other changes last, so among many weights they can wait."""
        waiting = [param for param in optimizer.parameters if id(param) in self._waiting_ids]
        if optimizer.updates % (1 + len(waiting) // _WEIGHTS_PER_UPDATE):
            return [param for param in waiting if param.grad is not None]
        return waiting

    def _left_behind(self, optimizer: OptimizerRef, at: CallStack, params: dict[Weight, Tensor]) -> Found:
        """The optimizer has trained these weights, and now none has a gradient. The model may have been rebuilt."""
        watch, last, cut = self.watch, self.watch.ledger.last, self._cut_off(params)
        if any(change in watch.found for change in self.journal.replacements):
            return
        shapes = {weight.shape for weight in params}
        alike = [each for each in last.weights if each.shape in shapes and not each.has_optimizer] if last else []
        # An old copy, such as a target network, has had gradients in earlier steps too.
        if alike and all(map(self._is_new, alike)) and (cut is None or cut.site.operation == "deepcopy"):
            if rebuilt := self._rebuilt(optimizer, at, params, watch.names.holders(), cut):
                yield replace(rebuilt, kind="lost-update")
            return
        cause, names = self._cause(optimizer, at, params, cut)
        if isinstance(cause, Replaced):
            self._hold(replace(cause, kind="lost-update"), params, names)

    def _is_new(self, weight: Weight) -> bool:
        steps = {self.journal.step_at(part.by.update_count) for part in weight.holds}
        return weight.fills == len(weight.holds) and steps == {self.journal.step}

    def _reopen_if_cut(self, weights: Collection[Weight]) -> None:
        """A branch that was unused at first may have come into use, with a cut in it."""
        for waiting in self._waiting.standing():
            if isinstance(waiting.cause, Starved) and waiting.cause.cut is None:
                idle = waiting.weights.keys() & weights
                if (cut := self._cut_off(idle)) and cut.site.operation != "deepcopy":
                    self._settled -= {weight for weight in idle if cut.site.feeds_loss(weight)}
                    waiting.weights = {key: pair for key, pair in waiting.weights.items() if key in self._settled}

    def _cut_off(self, weights: Collection[Weight]) -> Cut | None:
        return likeliest((cut for cut in self._cuts() if any(map(cut.site.feeds_loss, weights))), weights)

    def _cuts(self) -> list[Cut]:
        # A teacher is averaged from all of its student's weights, whether the loss uses them or not.
        uses = latest_uses(self.watch).items()
        cuts = (use.cut for site, use in uses if not site.copies_trained_weights)
        # A guess by timing counts only from the second step, when it is known whether the numbers change together.
        return [cut for cut in cuts if cut.doubt is not Doubt.TIMING or self.journal.steps]

    def _hold(self, cause: Starved | Replaced, params: dict[Weight, Tensor], names: dict[Weight, str]) -> None:
        self._settled.update(params)
        self._waiting_ids.update(map(id, params.values()))
        weights = {weight: (names.get(weight), _state(params[weight])) for weight in (*names, *params)}
        waiting = _Waiting(cause, weights, self.journal.pass_count)
        self._waiting.hold(waiting, waiting)

    def _cause(
        self, optimizer: OptimizerRef, at: CallStack, params: dict[Weight, Tensor], cut: Cut | None
    ) -> tuple[Starved | Replaced, dict[Weight, str]]:
        watch, step = self.watch, self.journal.step
        holders = watch.names.holders()
        names = watch.names.of_weights(params, holders)
        # Weights have no names if only the optimizer still refers to them.
        is_copy = cut is not None and (cut.site.operation == "deepcopy" or (cut.source == LEAF_SEQUENCE and not names))
        if (is_copy or not (cut or names)) and (rebuilt := self._rebuilt(optimizer, at, params, holders, cut)):
            return rebuilt, names
        # A copy that is not trained is a teacher, and doesn't explain the missing gradient.
        if cut is None or cut.site.operation == "deepcopy":
            return Starved(optimizer=optimizer.made, severity="note", step=step, at=at), names
        joined = watch.get(Origins).in_losses[cut.site].joined
        may_be_intended = self._looks_frozen(params, holders, cut) or is_frameworks(cut.site.stack)
        may_be_intended |= cut.site.kind is CutKind.NO_GRAD and self._is_target_network(params)
        cause = Starved(optimizer=optimizer.made, step=step, at=at, cut=cut, cut_step=step, joined=joined)
        cause = replace(cause, other_caller=other_caller(watch, cut, joined), is_guess=is_guess(self._cuts(), params))
        return replace(cause, severity="note" if may_be_intended else "warning"), names

    @on(events.Failed)
    def _failed(self, event: events.Failed) -> Found:
        """If no weight has a gradient, GradScaler raises. A plain optimizer would do nothing."""
        watch, step, at = self.watch, self.journal.step, event.stack
        real = variable_in(watch.names.unwound, "optimizer") if event.failure is Failure.NO_INF_CHECKS else None
        if not isinstance(real, Optimizer):
            return
        optimizer = self.journal.optimizer_ref(real)
        self._waiting.held.clear()
        params = {watch.accounts.of(param): param for param in optimizer.parameters if param.requires_grad}
        last = self.journal.passes[-1] if self.journal.passes else None
        clears = [weight.cleared for weight in params if weight.cleared and weight.filled_by is last]
        if not params:
            yield NothingToScale("frozen", optimizer.made, step=step, at=at)
        elif last is None or optimizer in (each.optimizer for each in self.journal.updates_since(last.update_count)):
            yield NothingToScale("no pass", at, kind="early-step", step=step, at=at)
        elif clears:
            yield NothingToScale("cleared", clears[0].stack, kind="stale-grad", step=step, at=at)
        elif replaced := next(self._replaced(optimizer, at, params), None):
            yield replace(replaced, severity="error")
        else:
            cause, names = self._cause(optimizer, at, params, self._cut_off(params))
            if isinstance(cause, Starved):
                cause = replace(cause, refused=True, weights=list(names.values()))
            if cause.cut is None and not watch.tracing:
                cause = replace(cause, optimizer=None, focus=watch.focus_for(step))
            yield replace(cause, severity="error", key=cause.cut.site if cause.cut else None)

    def _is_target_network(self, weights: Collection[Weight]) -> bool:
        """Whether they were copied from weights that are being trained. The next copy may be long in coming."""
        sites = self.watch.get(Origins).sites.all.values()
        copies = (site.copies for site in sites if site.copies_trained_weights)
        return set().union(*copies).issuperset(weights)

    def _looks_frozen(self, params: dict[Weight, Tensor], holders: Holders, cut: Cut) -> bool:
        """Whether their modules alone are in eval mode, and run under `no_grad` or before a `detach`."""
        found = holders.where(lambda tensor: self.watch.accounts.get(tensor) in params)
        modes = {holder.modules[-1].thing.training for holder in found if holder.modules}
        others_train = any(model.training for model in holders.models.values())
        return cut.site.kind in (CutKind.NO_GRAD, CutKind.DETACH) and modes == {False} and others_train

    def _rebuilt(
        self, optimizer: OptimizerRef, at: CallStack, old: dict[Weight, Tensor], holders: Holders, copy: Cut | None
    ) -> Replaced | None:
        """Finds the weights of `model = Net()` after the optimizer: the same shapes, a gradient, and no optimizer."""
        shapes, made = {weight.shape for weight in old}, optimizer.made
        new: dict[str, Weight] = {}
        for holder in sorted(holders.tensors, key=lambda holder: not holder.modules):
            weight, param = self.watch.accounts.get(holder.thing), holder.thing
            is_alike = weight is not None and weight.shape in shapes and not weight.has_optimizer
            if weight and is_alike and param.is_leaf and param.grad is not None:
                new.setdefault(holder.name, weight)
        if not new or holders.cut_short:
            return None
        replaced, built = copy.site.stack.site if copy else None, next(iter(new.values())).made
        if not copy and made and built and is_before(made, built):
            replaced = next((site for site in built.calls if site not in made.calls), None)
        return Replaced(made, replaced, severity="warning", step=self.journal.step, at=at, weights=list(new))

    def _replaced(self, optimizer: OptimizerRef, at: CallStack, params: dict[Weight, Tensor]) -> Iterator[Replaced]:
        """After `model.head = nn.Linear(...)`, the new weights get the gradients and are in no optimizer."""
        watch, journal = self.watch, self.journal
        for change in journal.replacements:
            if change in watch.found or change in self._still_used or change.old.isdisjoint(params):
                continue
            orphans = {weight for weight in change.new if weight.fills and not weight.has_optimizer}
            if any(old.filled_by is new.filled_by for old in change.old for new in orphans):
                self._still_used.add(change)
            # FSDP swaps parameters too, but puts the old ones back before the update.
            elif orphans and all(other.new.isdisjoint(change.old) for other in journal.replacements):
                self._settled.update(change.old)
                cause = Replaced(optimizer.made, change.stack.site, severity="warning", step=journal.step, at=at)
                names = list(watch.names.of_weights(orphans).values())
                yield replace(cause, key=change, cut_step=journal.step_at(change.update_count), weights=names)

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        # If a weight's replacements get no gradient either, it is set by hand, as an EMA codebook is.
        replaced = {weight for change in self.journal.replacements for weight in change.old}
        for waiting in self._waiting.standing():
            cause, left = waiting.cause, [pair[0] for weight, pair in waiting.weights.items() if weight not in replaced]
            if not left or (cause.cut and cause.cut.site in self.watch.found):
                continue
            if isinstance(cause, Starved):
                cause = replace(cause, weights=list(filter(None, left)), run_finished=event.finished)
                if used := next((each for each in waiting.weights if each in self._used), None):
                    cause = replace(cause, used=self._used[used], used_name=waiting.weights[used][0])
            is_late = isinstance(cause, Starved) and (cause.step or 1) > _LATE_SHARE * self.journal.steps + _LATE_STEPS
            if not is_late or cause.severity != "note":
                yield replace(cause, severity="note") if is_late or not (event.finished or event.limited) else cause
