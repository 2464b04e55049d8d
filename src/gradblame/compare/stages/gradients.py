"""The forward pass agrees, and the gradients don't."""

from __future__ import annotations

from itertools import groupby

from gradblame.compare.backward import Backward, BackwardCulprit
from gradblame.compare.divergence import Divergence, StepPair, by_up_to, listed, module_of, times
from gradblame.compare.gaps import gradient_gaps, uniform_factor
from gradblame.compare.matching import Pair
from gradblame.compare.recording import StackId
from gradblame.compare.runs import RecordedRun
from gradblame.compare.stages.forward import title_of


class Gradients:
    def __init__(self, at: StepPair) -> None:
        self.at = at
        self.gaps = at.gaps.gradients
        # Nearest to the loss first, as that is where a wrong backward shows first.
        wrong = at.along_the_model(pair for pair, gap in self.gaps.items() if gap.is_real)
        modules = [list(pairs) for _, pairs in groupby(wrong, lambda pair: module_of(at.names([pair])[0]))]
        self.wrong = [pair for pairs in reversed(modules) for pair in pairs]
        raw = {
            pair: (at.old.raw_gradient(pair.old, at.step), at.new.raw_gradient(pair.new, at.step)) for pair in self.gaps
        }
        self.raw = gradient_gaps(raw, at.gaps.tolerance)
        changes, old_changes = at.changes(at.new, self.wrong), at.changes(at.old, self.wrong)
        self.handled = list(dict.fromkeys(stack for each in changes for stack in each.handled))
        self._old_handled = [stack for each in old_changes for stack in each.handled]
        self._was_discarded = next((each.discarded for each in old_changes if each.discarded is not None), None)
        self._discarded = next((each.discarded for each in changes if each.discarded is not None), None)
        self.passes = list(dict.fromkeys(at.flows.new.passes))

    def opened(self, message: str) -> Divergence:
        return Divergence(self.at, "gradients", message, self.at.names(self.wrong))

    @property
    def _agreed(self) -> str:
        """How a message starts: with as much of the forward pass as is known to agree."""
        flows = self.at.flows
        if not (flows.can_tell and flows.losses_agree):
            return ""
        return "the forward pass agrees; " if flows.all_agree else "the loss agrees; "

    @property
    def extent(self) -> str:
        """How the applied gradients differ, as a clause."""
        gaps, names = [self.gaps[pair] for pair in self.wrong], self.at.names(self.wrong)
        if factor := uniform_factor(self.gaps.values()):
            return f"every gradient is {times(factor)}"
        noun, verb, s = ("gradient", "is", "s") if len(names) == 1 else ("gradients", "are", "")
        subject = f"the {noun} of {listed(names)}"
        if not all(each.is_finite for each in gaps):
            return f"{subject} {verb} not finite in the {'old' if all(each.new.finite for each in gaps) else 'new'} run"
        if not any(each.new.norm for each in gaps):
            return f"{listed(names)} get{s} no gradient"
        if not any(each.old.norm for each in gaps):
            return f"{listed(names)} get{s} a gradient, and got none before"
        if factor := uniform_factor(gaps):
            return f"{subject} {verb} {times(factor)}"
        return f"{subject} differ{s} {by_up_to(gaps)}"

    def backward(self) -> Backward:
        return Backward(self.at.flows, 2 * self.at.gaps.tolerance.values, self.at.is_from_new_line)

    def divergence(self) -> Divergence:
        if not any(self.raw[pair].is_real for pair in self.wrong) and (out := self._after_backward()):
            return out
        backward = self.backward()
        if out := self._frozen() or self.in_backward(backward.in_values()):
            return out
        # Every activation gets the same gradient, so the difference is in what happens to the weights' gradients.
        clearing = self._left_over, self._cleared, self._no_longer_cleared
        for pattern in (*clearing, self._handled_early, self._not_averaged, self._hooked):
            if out := pattern():
                return out
        if any(map(self.at.is_new, self.handled)) and (out := self._after_backward()):
            return out
        weights = [index for pair in self.wrong for index in pair.new.members]
        culprit = backward.in_weights(weights)
        is_telling = culprit and (culprit.how != "operation" or len(self.wrong) < len(self.gaps))
        if is_telling and (out := self.in_backward(culprit)):
            return out
        out = self.opened(f"{self._agreed}{self.extent}")
        out.show("passed", self.at.changed(*reversed(self.passes)), "the gradients come from this pass", True)
        if not self.at.flows.can_tell:
            out.notes.append("the forward pass of one run was not recorded, so the cause may lie there")
        return out

    def _after_backward(self) -> Divergence | None:
        at = self.at
        if not self.handled and not self._old_handled:
            return None
        out = self.opened(f"the backward pass agrees, but by the time of the update {self.extent}")
        blamed = at.changed(*self.handled)
        for stack in self.handled[:3]:
            out.show("written", stack, "the gradients are changed here", stack == blamed)
        out.show("updated", self._update(), "they are applied here", blamed is None)
        if self._old_handled:
            out.recall("the old run changed them", self._old_handled[0])
        if self.handled and at.new.step(at.step).loss_scale != 1:
            out.help.append("call `scaler.unscale_(optimizer)` before anything clips or reads the gradients")
        return out

    def _update(self) -> StackId | None:
        return next((each.stack for each in self.at.updaters(self.at.new, self.wrong)), None)

    def _frozen(self) -> Divergence | None:
        at, out = self.at, self.opened(f"{self._agreed}{self.extent}")
        without_gradient = at.members(at.new, (pair for pair in self.wrong if not self.gaps[pair].new.norm))
        if frozen := [each for each in without_gradient if each.frozen is not None]:
            out.show("cut", frozen[0].frozen, f"`{frozen[0].name}` is frozen here", True)
            return out
        without_gradient = at.members(at.old, (pair for pair in self.wrong if not self.gaps[pair].old.norm))
        if frozen := [each for each in without_gradient if each.frozen is not None]:
            made = at.changed(*(each.made for each in at.updaters(at.new, self.wrong)))
            out.show("made", made, "this optimizer trains it", True)
            out.recall(f"the old run froze `{frozen[0].name}`", frozen[0].frozen)
            return out
        return None

    def in_backward(self, culprit: BackwardCulprit | None) -> Divergence | None:
        if culprit is None:
            return None
        at, value = self.at, culprit.value
        title = title_of(value)
        out = self.opened(f"{self._agreed}the gradient first differs in the backward of {title}")
        out.names.insert(0, value.module)
        out.notes.append(self.extent)
        factor = culprit.factor
        passes_on = f"it passes back a gradient that is {times(factor)}" if factor else "its backward differs"
        if culprit.how == "cut":
            out.message = f"{self._agreed}the gradient is cut at {title}"
            out.show("cut", value.stack, "this has no graph, and the old run's gradient came through it", True)
        elif culprit.how == "uncut" and culprit.old:
            out.message = f"{self._agreed}a gradient flows back through {title} that was cut before"
            out.show("used", value.stack, "the old run's gradient stopped here", True)
            out.recall("the old run cut it", culprit.old.stack)
        elif culprit.how == "missing" and culprit.old:
            gone = title_of(culprit.old) if culprit.old.hooked is None else "a hook"
            out.message = f"{self._agreed}the old run's gradient came through {gone}, and the new run's doesn't"
            out.show("made", value.stack, "this value gets another gradient", True)
            out.recall("the old run has it", culprit.old.stack if culprit.old.hooked is None else culprit.old.hooked)
        elif culprit.how == "function":
            # If the old run applied this Function too, the change is in its `backward`.
            inside = at.changed(*reversed(value.backward))
            blamed = inside if at.is_new(inside) and not at.is_new(value.stack) else at.changed(value.stack)
            out.show_one_of(
                ("made", value.stack, "the Function is applied here"), ("passed", inside, passes_on), blamed=blamed
            )
            out.help.append("`gradblame.check_gradients` tests a backward against finite differences")
        elif culprit.how == "hook":
            out.show("passed", value.hooked, "this hook changes the gradient", True)
        elif culprit.how == "checkpoint" and not any(self.gaps[pair].new.norm for pair in self.wrong):
            out.message = f"{self._agreed}{out.notes.pop()}"
            out.show("cut", value.checkpoint, "no gradient comes back into this checkpoint", True)
            out.help.append(
                "a reentrant checkpoint needs an input that requires a gradient; pass `use_reentrant=False`"
            )
        elif culprit.how == "checkpoint":
            out.show("saved", value.checkpoint, "this checkpoint computes its forward again during backward", True)
            if at.new.line(value.stack) != at.new.line(value.checkpoint):
                out.show("passed", value.stack, passes_on)
            out.help.append(
                "the second run of a checkpoint must see the same random numbers, variables and state as the first"
            )
        else:
            out.show("passed", value.stack, passes_on, True)
        return out

    def _left_over(self) -> Divergence | None:
        at = self.at
        if at.step == 1:
            return None

        def has_leftover(run: RecordedRun, pair: Pair) -> bool:
            gap, group = self.raw[pair], at.group(run, pair)
            extra = gap.new.minus(gap.old) if run is at.new else gap.old.minus(gap.new)
            return extra.distance(run.vector(group, at.step - 1, "gradient")) <= 2 * gap.allowed

        for run, which in ((at.new, "new"), (at.old, "old")):
            if all(has_leftover(run, pair) for pair in self.wrong):
                out = self.opened(f"the {which} run adds each gradient to that of the step before: {self.extent}")
                self._show_sum(out)
                out.help.append("call `zero_grad()` once between each update and the next backward pass")
                return out
        return None

    def _show_sum(self, out: Divergence) -> None:
        update = self._update()
        out.show("passed", self.passes[-1] if self.passes else None, "this adds to what `.grad` holds", update is None)
        out.show("updated", update, "the sum is applied here", True)

    def _cleared(self) -> Divergence | None:
        if self._discarded is None or self._was_discarded is not None:
            return None
        out = self.opened(f"gradients are cleared before an update applies them: {self.extent}")
        out.show("cleared", self._discarded, "this clears them", True)
        out.help.append("call `zero_grad()` once for each update, before its first backward pass")
        return out

    def _no_longer_cleared(self) -> Divergence | None:
        if self._was_discarded is None or self._discarded is not None:
            return None
        out = self.opened(f"the update applies what an earlier pass left behind: {self.extent}")
        self._show_sum(out)
        out.recall("the old run cleared it first", self._was_discarded)
        return out

    def _handled_early(self) -> Divergence | None:
        at = self.at
        olds, news = ([each.handled_early for each in at.changes(run, self.wrong)] for run in (at.old, at.new))
        if not any(each is not None for each in news) or any(each is not None for each in olds):
            return None
        out = self.opened(f"gradients are changed between the backward passes of a step: {self.extent}")
        out.show("written", at.changed(*news), "this changes them before the last pass has added its own", True)
        out.help.append("clip or scale once for each update, after its last backward pass")
        return out

    def _not_averaged(self) -> Divergence | None:
        at = self.at
        others = [run for run in at.news if run is not at.new and len(run.weights) == len(at.new.weights)]
        others = [run for run in others if len(run.process.steps) >= at.step]
        if not any(
            run.vector(pair.new, at.step, "gradient").distance(self.gaps[pair].new) > self.gaps[pair].allowed
            for run in others
            for pair in self.wrong
        ):
            return None
        out = self.opened(f"the ranks apply different gradients, so these are not averaged: {self.extent}")
        out.show("passed", at.changed(*reversed(self.passes)), "this pass leaves each rank its own gradient", True)
        out.help.append("call the DDP wrapper and not its `.module`, and run each step's last pass outside `no_sync()`")
        return out

    def _hooked(self) -> Divergence | None:
        hooked = [each for each in self.at.members(self.at.new, self.wrong) if each.hooked is not None]
        if not hooked:
            return None
        out = self.opened(f"{self._agreed}{self.extent}")
        out.show("passed", hooked[0].hooked, f"this hook is on `{hooked[0].name}`", True)
        return out
