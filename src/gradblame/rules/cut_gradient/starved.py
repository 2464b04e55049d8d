"""An optimizer's weights that never get a gradient, or that were replaced."""

from __future__ import annotations

from dataclasses import dataclass, replace

from torch import Tensor

from gradblame.causes.cut_gradient import CutKind, Replaced, Starved
from gradblame.compat.tensors import is_readable, memory_of, version
from gradblame.names.holders import Holders
from gradblame.record import events
from gradblame.record.cuts import Cut, Doubt
from gradblame.record.evidence import Evidence
from gradblame.record.journal import Replacement, Update
from gradblame.record.ledger import Weight
from gradblame.record.round_trips import is_before
from gradblame.rules.base import Found, Rule, on
from gradblame.rules.cut_gradient.blame import cut_off


@dataclass
class _Waiting:
    """Weights that have had no gradient so far, with what is to be said if that lasts."""

    cause: Starved | Replaced
    # For each: its name, and its version and memory, which change if something else sets it.
    weights: dict[Weight, tuple[str | None, tuple[int, int]]]
    # The number of passes when they were first missed. Earlier writes only initialised them.
    since: int


def _state(param: Tensor) -> tuple[int, int]:
    return version(param), memory_of(param)


class StarvedWeights(Rule):
    """Experts idle for a while, so this waits for the end of the run."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._settled: set[Weight] = set()
        self._waiting: list[_Waiting] = []
        # Some code goes on using a parameter that it has taken out of its module.
        self._still_used: set[Replacement] = set()

    @property
    def needs_every_update(self) -> bool:
        return any(waiting.weights for waiting in self._waiting)

    @on(events.UpdateStarting)
    def _update_starting(self, event: events.UpdateStarting) -> Found:
        update, evidence = event.update, self.evidence
        params = {evidence.accounts.of(param): param for param in update.optimizer.parameters}
        for waiting in self._waiting:
            for weight in [weight for weight in waiting.weights if weight in params]:
                if not self._still_waits(waiting, weight, params[weight]):
                    del waiting.weights[weight]
        if not evidence.tracing:
            return
        yield from self._replaced(update, params)
        new = {weight: param for weight, param in params.items() if weight not in self._settled and param.requires_grad}
        cuts = [use.cut for use in evidence.origins.in_losses.values()] if new else []
        flat = {weight for cut in cuts if cut.site.kind is CutKind.FLAT for weight in cut.site.leaves}
        self._settled.update(weight for weight, param in new.items() if _has_gradient(param, weight in flat))
        unfed = {weight: param for weight, param in new.items() if weight not in self._settled and update.passes}
        # What is known only by its timing needs a second step to be borne out.
        is_early = self.journal.steps < 1
        while cut := cut_off((cut for cut in cuts if not (cut.doubt is Doubt.TIMING and is_early)), unfed):
            self._hold(update, {weight: unfed.pop(weight) for weight in list(unfed) if weight in cut.site.leaves}, cut)
        # By then the cuts of the first steps are known.
        if unfed and self.journal.steps >= 2:
            self._hold(update, unfed, None)

    def _still_waits(self, waiting: _Waiting, weight: Weight, param: Tensor) -> bool:
        """Not if it has had a gradient by now, is frozen, or is set by other means as a teacher's weights are."""
        cut = waiting.cause.cut
        is_flat = cut is not None and cut.site.kind is CutKind.FLAT
        is_written = weight.written is not None and weight.written.passes >= waiting.since
        is_set = not is_flat and (is_written or _state(param) != waiting.weights[weight][1])
        return param.requires_grad and not is_set and not _has_gradient(param, is_flat)

    def _hold(self, update: Update, params: dict[Weight, Tensor], cut: Cut | None) -> None:
        evidence, step = self.evidence, self.journal.step
        holders = evidence.holders()
        names = evidence.names_of(params, holders)
        cause: Starved | Replaced = Starved(severity="note", step=step, at=update.stack, cut=cut, cut_step=step)
        # They were copied, or only the optimizer still knows them.
        if cut.site.operation == "deepcopy" if cut else not names:
            cause = self._heirs(update, params, holders, cut) or cause
        elif cut and not self._looks_frozen(params, holders, cut) and cut.site.stack.library is None:
            cause = replace(cause, severity="warning")
        cause = replace(cause, joined=evidence.origins.in_losses[cut.site].joined) if cut else cause
        self._settled.update(params)
        weights = {weight: (names.get(weight), _state(params[weight])) for weight in (*names, *params)}
        self._waiting.append(_Waiting(cause, weights, update.passes))

    def _looks_frozen(self, params: dict[Weight, Tensor], holders: Holders, cut: Cut) -> bool:
        """A deliberate cut after modules that alone are in eval mode: a way of freezing them, if a wasteful one."""
        found = holders.where(lambda tensor: self.evidence.accounts.get(tensor) in params)
        modes = {holder.modules[-1].thing.training for holder in found if holder.modules}
        others_train = any(model.training for model in holders.models.values())
        return cut.site.kind in (CutKind.NO_GRAD, CutKind.DETACH) and modes == {False} and others_train

    def _heirs(self, update: Update, old: dict[Weight, Tensor], holders: Holders, copy: Cut | None) -> Replaced | None:
        """Weights that get the gradients and are in no optimizer. A model that is built anew shares only its shapes."""
        shapes, made = {weight.shape for weight in old}, update.optimizer.made
        found = ((holder, self.evidence.accounts.get(holder.thing)) for holder in holders.tensors)
        heirs = [
            (holder, weight)
            for holder, weight in sorted(found, key=lambda pair: not pair[0].modules)
            if weight and weight.shape in shapes and holder.thing.is_leaf and holder.thing.grad is not None
            if not weight.has_optimizer
        ]
        if not heirs or holders.cut_short:
            return None
        replaced, built = copy.site.stack.site if copy else None, heirs[0][1].made
        if not copy and made and built and is_before(made, built):
            replaced = next((site for site in built.calls if site not in made.calls), None)
        names = list(dict.fromkeys(holder.name for holder, _ in heirs))
        return Replaced(made, replaced, severity="warning", step=self.journal.step, at=update.stack, weights=names)

    def _replaced(self, update: Update, params: dict[Weight, Tensor]) -> Found:
        evidence, journal = self.evidence, self.journal
        for change in journal.replacements:
            if change in evidence.found or change in self._still_used or change.old.isdisjoint(params):
                continue
            orphans = {weight for weight in change.new if weight.fills and not weight.has_optimizer}
            if any(old.filled_by is new.filled_by for old in change.old for new in orphans):
                self._still_used.add(change)
            # What swaps parameters for a while, as FSDP does, puts the old ones back before the update.
            elif orphans and all(other.new.isdisjoint(change.old) for other in journal.replacements):
                self._settled.update(change.old)
                yield Replaced(
                    update.optimizer.made,
                    change.stack.site,
                    severity="warning",
                    step=journal.step,
                    key=change,
                    at=update.stack,
                    cut_step=journal.step_at(change.update_count),
                    weights=list(evidence.names_of(orphans).values()),
                )

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        # A weight that is replaced by ones that get no gradient either is set by hand, as an EMA codebook is.
        replaced = {weight for change in self.journal.replacements for weight in change.old}
        for waiting in self._waiting:
            cause, left = waiting.cause, [pair[0] for weight, pair in waiting.weights.items() if weight not in replaced]
            if not left or (cause.cut and cause.cut.site in self.evidence.found):
                continue
            if isinstance(cause, Starved):
                cause = replace(cause, weights=list(filter(None, left)), run_finished=event.finished)
            # One that joined the optimizer near the end has hardly had its chance.
            is_late = (cause.step or 1) > self.journal.steps / 2 + 3
            if not is_late or cause.severity != "note":
                yield replace(cause, severity="note") if is_late or not event.finished else cause


def _has_gradient(param: Tensor, may_be_zeros: bool) -> bool:
    grad = param.grad
    return grad is not None and not (may_be_zeros and is_readable(grad) and not grad.any())
