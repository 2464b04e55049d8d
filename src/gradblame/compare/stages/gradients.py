"""The forward pass agrees, and the gradients don't."""

from __future__ import annotations

from itertools import groupby

from gradblame.compare.backward import Backward, BackwardCulprit
from gradblame.compare.divergence import Divergence, StepPair, figure, listed, module_of, times
from gradblame.compare.flows import is_scalar
from gradblame.compare.gaps import gradient_gaps, plain_update, share_of, uniform_factor
from gradblame.compare.matching import Pair
from gradblame.compare.recording import StackId
from gradblame.compare.runs import RecordedRun
from gradblame.compare.stages.forward import title_of


class Gradients:
    def __init__(self, at: StepPair) -> None:
        self._at = at
        self._gaps = at.gaps.gradients
        # Nearest to the loss first, as that is where a wrong backward shows first.
        wrong = (pair for pair, gap in self._gaps.items() if gap.is_real)
        modules = [list(pairs) for _, pairs in groupby(wrong, lambda pair: module_of(at.names([pair])[0]))]
        self._wrong = [pair for pairs in reversed(modules) for pair in pairs]
        raw = {
            pair: (at.old.raw_gradient(pair.old, at.step), at.new.raw_gradient(pair.new, at.step))
            for pair in self._gaps
        }
        self._raw = gradient_gaps(raw, at.gaps.tolerance)
        changes = [each for pair in self._wrong for each in at.new.changes(pair.new, at.step)]
        old_changes = [each for pair in self._wrong for each in at.old.changes(pair.old, at.step)]
        self._handled = list(dict.fromkeys(stack for each in changes for stack in each.handled))
        self._old_handled = [stack for each in old_changes for stack in each.handled]
        was_discarding = any(each.discarded is not None for each in old_changes)
        self._discarded = next(
            (each.discarded for each in changes if each.discarded is not None and not was_discarding), None
        )
        self._passes = at.new.process.steps[at.step - 1].passes

    def _opened(self, message: str) -> Divergence:
        return Divergence(self._at, "gradients", message, self._at.names(self._wrong))

    @property
    def _extent(self) -> str:
        """How the applied gradients differ, as a clause."""
        gaps, names = [self._gaps[pair] for pair in self._wrong], self._at.names(self._wrong)
        if factor := uniform_factor(self._gaps.values()):
            return f"every gradient is {times(factor)}"
        subject, s = (
            (f"the gradient of {listed(names)}", "s") if len(names) == 1 else (f"the gradients of {listed(names)}", "")
        )
        verb = "is" if s else "are"
        if not all(each.new.finite and each.old.finite for each in gaps):
            return f"{subject} {verb} not finite in the {'old' if all(each.new.finite for each in gaps) else 'new'} run"
        if not any(each.new.norm for each in gaps):
            return f"{listed(names)} get{s} no gradient"
        if not any(each.old.norm for each in gaps):
            return f"{listed(names)} get{s} a gradient, and got none before"
        if factor := uniform_factor(gaps):
            return f"{subject} {verb} {times(factor)}"
        return f"{subject} differ{s} by {figure(share_of(gaps))}"

    def scaled_loss(self) -> Divergence | None:
        """One factor on everything that backward gives. The loss differs as well, and this says more."""
        factor = uniform_factor(self._raw.values())
        if factor is None or not any(each.is_real for each in self._raw.values()):
            return None
        applied = uniform_factor(self._gaps.values())
        is_passed_on = applied is not None and abs(applied / factor - 1) < 0.01
        if not is_passed_on and any(map(self._at.is_new, self._handled)):
            return None
        if (
            self._at.flows.can_tell
            and (culprit := self._backward().in_values())
            and culprit.how in ("function", "hook")
        ):
            return None
        out = self._opened(f"every gradient is {times(factor)}{'' if is_passed_on else ' as backward leaves it'}")
        out.names = []
        self._blame_loss(out)
        calls = self._calls
        if calls[0] != calls[1] and all(calls):
            out.help.append(
                f"a step now has {calls[1]} backward passes over all ranks, and had {calls[0]}: gradients add up over "
                "micro-batches and DDP averages them over ranks, so divide each loss by the number of micro-batches"
            )
        else:
            out.help.append("look for a sum in place of a mean, or a factor on the loss that is not taken out again")
        self._note_updates(out)
        return out

    def weighting(self) -> Divergence | None:
        """Every layer agrees, and the batch is divided in another way, whose parts don't count as they should."""
        flows = self._at.flows
        if not flows.can_tell or flows.losses_agree or flows.in_layers() or self._calls[0] == self._calls[1]:
            return None
        parting = flows.in_forward()
        if parting is None or not is_scalar(parting.new):
            return None
        out = self._opened(f"the layers agree, but the parts' losses don't add up to the batch's: {self._extent}")
        out.show("made", parting.new.stack, "each part's loss is computed here", True)
        out.help.append(
            "a mean of means is the batch's mean only if all parts have as many terms: weigh each by its count"
        )
        return out

    @property
    def _calls(self) -> list[int]:
        """How many backward passes each run makes, over all ranks."""
        flows = self._at.flows
        return [sum(flow.values[chain[0]].summary.calls for chain in flow.losses) for flow in (flows.old, flows.new)]

    def _blame_loss(self, out: Divergence) -> None:
        at, flows = self._at, self._at.flows
        chain = [flows.new.values[each].stack for each in (flows.new.losses or [[]])[-1]]
        first = [value.stack for value in flows.in_loss()] if flows.can_tell and not flows.losses_agree else []
        blamed = at.changed(*first, *chain, *reversed(self._passes))
        if blamed not in self._passes:
            out.show("made", blamed, "the loss gets its scale here", True)
        for stack in self._passes[-2:]:
            out.show("passed", stack, "its gradients are added up here", stack == blamed)

    def _note_updates(self, out: Divergence) -> None:
        at = self._at
        updates = [gap for pair in self._wrong if (gap := plain_update(at.old, at.new, pair, at.step))]
        if updates and share_of(updates) < 0.01:
            out.notes.append("this step's update hides the factor, as Adam's does; clipping and weight decay may not")

    def _backward(self) -> Backward:
        return Backward(self._at.flows, 2 * self._at.gaps.tolerance.values, self._at.computes_anew)

    def divergence(self) -> Divergence:
        if not any(self._raw[pair].is_real for pair in self._wrong) and (out := self._after_backward()):
            return out
        backward = self._backward()
        if out := self._frozen() or self._in_backward(backward.in_values()):
            return out
        if (
            out := self._left_over()
            or self._cleared()
            or self._handled_early()
            or self._not_averaged()
            or self._hooked()
        ):
            return out
        if any(map(self._at.is_new, self._handled)) and (out := self._after_backward()):
            return out
        weights = [index for pair in self._wrong for index in pair.new.members]
        culprit = backward.in_weights(weights)
        if (
            culprit
            and (culprit.how != "operation" or len(self._wrong) < len(self._gaps))
            and (out := self._in_backward(culprit))
        ):
            return out
        out = self._opened(f"the forward pass agrees; {self._extent}" if self._at.flows.can_tell else self._extent)
        out.show("passed", self._at.changed(*reversed(self._passes)), "the gradients come from this pass", True)
        if not self._at.flows.can_tell:
            out.notes.append("the forward pass of one run was not recorded, so the cause may lie there")
        return out

    def _after_backward(self) -> Divergence | None:
        at = self._at
        if not self._handled and not self._old_handled:
            return None
        out = self._opened(f"the backward pass agrees, but by the time of the update {self._extent}")
        blamed = at.changed(*self._handled)
        out.show_one_of(
            *(("written", each, "the gradients are changed here") for each in self._handled[:3]), blamed=blamed
        )
        out.show("updated", self._update(), "they are applied here", blamed is None)
        if self._old_handled:
            out.recall("the old run changed them", self._old_handled[0])
        if self._handled and at.new.process.steps[at.step - 1].loss_scale != 1:
            out.help.append("call `scaler.unscale_(optimizer)` before anything clips or reads the gradients")
        return out

    def _update(self) -> StackId | None:
        updaters = (each for pair in self._wrong for each in self._at.new.updaters(pair.new, self._at.step))
        return next((each.stack for each in updaters), None)

    def _frozen(self) -> Divergence | None:
        at = self._at
        starved = [each for pair in self._wrong if not self._gaps[pair].new.norm for each in at.new.members(pair.new)]
        frozen = [each for each in starved if each.frozen is not None]
        if frozen:
            out = self._opened(f"the forward pass agrees; {self._extent}")
            out.show("cut", frozen[0].frozen, f"`{frozen[0].name}` is frozen here", True)
            return out
        thawed = [each for pair in self._wrong if not self._gaps[pair].old.norm for each in at.old.members(pair.old)]
        if frozen := [each for each in thawed if each.frozen is not None]:
            out = self._opened(f"the forward pass agrees; {self._extent}")
            updaters = [each for pair in self._wrong for each in at.new.updaters(pair.new, at.step)]
            out.show("made", at.changed(*(each.made for each in updaters)), "this optimizer trains it", True)
            out.recall(f"the old run froze `{frozen[0].name}`", frozen[0].frozen)
            return out
        return None

    def _in_backward(self, culprit: BackwardCulprit | None) -> Divergence | None:
        if culprit is None:
            return None
        at, value = self._at, culprit.value
        title = title_of(value)
        out = self._opened(f"the forward pass agrees; the gradient parts in the backward of {title}")
        out.names.insert(0, value.module)
        out.notes.append(self._extent)
        passes_on = (
            f"it passes back a gradient that is {times(culprit.factor)}" if culprit.factor else "its backward differs"
        )
        if culprit.how == "cut":
            out.message = f"the forward pass agrees; the gradient is cut at {title}"
            out.show("cut", value.stack, "this has no graph, and the old run's gradient came through it", True)
        elif culprit.how == "uncut" and culprit.old:
            out.message = f"the forward pass agrees; a gradient flows back through {title} that was cut before"
            out.show("used", value.stack, "the old run gave this a value with no graph", True)
            out.recall("the old run cut it", culprit.old.stack)
        elif culprit.how == "function":
            blamed = value.stack if at.new.line(value.stack) else value.backward
            out.show_one_of(
                ("made", value.stack, "the Function is applied here"),
                ("passed", value.backward, passes_on),
                blamed=blamed,
            )
            out.help.append("`gradblame.check_gradients` tests a backward against finite differences")
        elif culprit.how == "hook":
            out.show("passed", value.hooked, "this hook changes the gradient", True)
        elif culprit.how == "checkpoint" and not any(self._gaps[pair].new.norm for pair in self._wrong):
            out.message = f"the forward pass agrees; {out.notes.pop()}"
            out.show("cut", value.checkpoint, "no gradient comes back into this checkpoint", True)
            out.help.append(
                "a reentrant checkpoint needs an input that requires a gradient; pass `use_reentrant=False`"
            )
        elif culprit.how == "checkpoint":
            out.show("saved", value.checkpoint, "this checkpoint computes its forward again during backward", True)
            out.show("passed", value.stack, passes_on)
            out.help.append(
                "the second run of a checkpoint must see the same random numbers, variables and state as the first"
            )
        else:
            out.show("passed", value.stack, passes_on, True)
        return out

    def _left_over(self) -> Divergence | None:
        at = self._at
        if at.step == 1:
            return None

        def has_leftover(run: RecordedRun, pair: Pair) -> bool:
            gap, group = self._raw[pair], pair.new if run is at.new else pair.old
            extra = gap.new.minus(gap.old) if run is at.new else gap.old.minus(gap.new)
            return extra.distance(run.vector(group, at.step - 1, "gradient")) <= 2 * gap.allowed

        for run, which in ((at.new, "new"), (at.old, "old")):
            if all(has_leftover(run, pair) for pair in self._wrong):
                out = self._opened(f"the {which} run adds each gradient to that of the step before: {self._extent}")
                out.show("passed", self._passes[0] if self._passes else None, "this adds to what `.grad` holds", True)
                out.show("updated", self._update(), "the sum is applied here", not out.events)
                out.help.append("call `zero_grad()` once between each update and the next backward pass")
                return out
        return None

    def _cleared(self) -> Divergence | None:
        if self._discarded is None:
            return None
        out = self._opened(f"gradients are cleared before an update applies them: {self._extent}")
        out.show("cleared", self._discarded, "this clears them", True)
        out.help.append("call `zero_grad()` once for each update, before its first backward pass")
        return out

    def _handled_early(self) -> Divergence | None:
        at = self._at
        olds = [each.handled_early for pair in self._wrong for each in at.old.changes(pair.old, at.step)]
        news = [each.handled_early for pair in self._wrong for each in at.new.changes(pair.new, at.step)]
        if not any(each is not None for each in news) or any(each is not None for each in olds):
            return None
        out = self._opened(f"gradients are changed between the backward passes of a step: {self._extent}")
        out.show("written", at.changed(*news), "this changes a sum that is not yet whole", True)
        out.help.append("clip or scale once for each update, after its last backward pass")
        return out

    def _not_averaged(self) -> Divergence | None:
        at = self._at
        others = [run for run in at.news if run is not at.new and len(run.weights) == len(at.new.weights)]
        others = [run for run in others if len(run.process.steps) >= at.step]
        if not any(
            run.vector(pair.new, at.step, "gradient").distance(self._gaps[pair].new) > self._gaps[pair].allowed
            for run in others
            for pair in self._wrong
        ):
            return None
        out = self._opened(f"the ranks apply different gradients, so these are not averaged: {self._extent}")
        out.show("passed", at.changed(*reversed(self._passes)), "this pass leaves each rank its own gradient", True)
        out.help.append("call the DDP wrapper and not its `.module`, and run each step's last pass outside `no_sync()`")
        return out

    def _hooked(self) -> Divergence | None:
        hooked = [each for pair in self._wrong for each in self._at.new.members(pair.new) if each.hooked is not None]
        if not hooked:
            return None
        out = self._opened(f"the forward pass agrees; {self._extent}")
        out.show("passed", hooked[0].hooked, f"this hook is on `{hooked[0].name}`", True)
        return out
