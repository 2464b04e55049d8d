"""Whether an edit did harm, judged from the runs before and after it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from gradblame.repair import numbers, paths
from gradblame.repair.candidate import (
    FreezesStart,
    Harmful,
    MakesTermConstant,
    OutdatesGradient,
    Promise,
    Rejected,
    SameLosses,
)
from gradblame.repair.numbers import named
from gradblame.trials.outcome import Leaf, MeasuredPass, Measures, Outcome


@dataclass
class Judgement:
    before: Outcome
    after: Outcome
    promise: Promise
    # Runs the old script again: whether leniently, and which repetition that is.
    rerun: Callable[[bool, int], Outcome]
    # What could not be checked.
    caveat: str | None = None
    # Whether a path was cut that carried no gradient in the trial, though it might later.
    cut_idle_path: bool = False

    def judge(self) -> None:
        """Raises `Rejected`."""
        self._check_fed()
        for number in self._judged():
            self._check_paths(number)
        if self.promise.detaches and not self.promise.resets:
            self._check_start()
        if self.promise.recomputes:
            self._check_recomputed()
        if self.promise.retains:
            self._check_retained()
        if self.promise.hides and len(self.rerun(True, 0).measures.outputs_written) > 1:
            raise Rejected("a layer's output is written in each step, and would train nothing under `no_grad`")
        self._check_updates()
        self._check_numbers(self.promise)

    @cached_property
    def _trained(self) -> set[Leaf]:
        return paths.intended_to_learn(self.before.measures, self.after.measures)

    def _weights_of(self, number: int) -> set[Leaf]:
        """The weights that the pass is intended to train."""
        old, new = self.before.measures.passes[number], self.after.measures
        # A Parameter is known by another key once it has been registered.
        registered = {leaf.shape for leaf in new.passes[number].leaves - old.leaves if leaf in new.fed}
        moved = {leaf for leaf in self.before.measures.unregistered if leaf.shape in registered}
        if self.promise.recomputes and not self.promise.detaches:
            moved |= paths.replaced(self.before.measures, number)
        return {
            leaf
            for leaf in old.leaves - moved
            if leaf in self._trained and not paths.is_another_losses(leaf, new, number)
        }

    def _judged(self) -> Iterator[int]:
        """The passes that both runs made, until their losses differ. After that their graphs may differ too."""
        old, new = self.before.measures.passes, self.after.measures.passes
        for number in (number for number in old if number in new):
            yield number
            if numbers.differ(old[number], new[number]) and any(old[each].reused for each in old if each <= number):
                return

    def _check_fed(self) -> None:
        """No parameter is now updated with no gradient at all."""
        old, new = self.before.measures, self.after.measures
        # `backward(inputs=...)` withholds gradients without changing the graph, so then check every reached leaf.
        # Otherwise a reached leaf may get none, as a last bias does from a loss on the derivative.
        reached = {leaf for each in old.passes.values() for leaf in each.leaves if self.promise.same_gradients}
        judged = new.held if self.after.finished or new.pass_count > old.pass_count else set()
        if starved := {leaf for leaf in reached | old.fed if leaf in judged} - new.fed - (old.held - old.fed):
            raise Harmful(self._loss_of(starved))

    def _loss_of(self, leaves: set[Leaf]) -> str:
        if unregistered := leaves & self.before.measures.unregistered:
            return f"it freezes {named(unregistered)}, which was made to learn but is in no module or optimizer"
        return f"{named(leaves)} would lose a gradient that {'it' if len(leaves) == 1 else 'they'} should get"

    def _check_paths(self, number: int) -> None:
        promise, passes = self.promise, self.before.measures.passes
        old, new, weights = passes[number], self.after.measures.passes[number], self._weights_of(number)
        earlier = [passes[each] for each in passes if each < number]
        # A path through carried state may be cut. A reset may also drop an earlier loss from a running sum.
        carried = set(old.carried) if promise.detaches or promise.resets or promise.recomputes else set()
        carried |= {root for each in earlier for root in each.roots} & old.reused if promise.resets else set()
        needed = paths.leaves_behind(old, old.roots, carried) & weights
        if promise.replaces or (promise.resets and carried):
            # The first step may run other code than later ones, and after a reset every step is like the first.
            needed -= {leaf for each in earlier for leaf in each.leaves}
        if lost := needed - new.leaves:
            raise Harmful(self._loss_of(lost))
        if promise.replaces or not (promise.detaches or promise.resets or promise.recomputes):
            return
        # The old part of a running total or average was never intended to train again.
        past = carried if promise.resets else old.recurrent
        if paths.live_terms(new, new.leaves - (old.leaves - weights)) < paths.live_terms(old, weights, past):
            raise MakesTermConstant(f"a term of the loss in step {old.step} would be a constant, and train nothing")
        if not promise.resets:
            had, has = paths.count_paths(old, carried), paths.count_paths(new)
            if cut := {leaf for leaf in weights if has[leaf] < had[leaf]}:
                self._check_cut(number, cut)

    def _check_start(self) -> None:
        """A learnt initial state is reached only through the carried one, until the program starts from it again."""
        old, new = self.before.measures.passes, self.after.measures
        number = next((number for number, each in old.items() if each.carried), None)
        if number is None or number not in new.passes:
            return
        behind = self._weights_of(number) - paths.leaves_behind(old[number], old[number].roots, old[number].carried)
        unreached = behind.difference(*(each.leaves for later, each in new.passes.items() if later >= number))
        if unreached and self.after.finished and len(new.passes) == new.pass_count > number + 1:
            raise FreezesStart(f"{named(unreached)} would get no gradient from step {old[number].step} on")
        if unreached:
            self.caveat = f"{named(unreached)} will learn only in steps that reset the state"

    def _check_cut(self, number: int, cut: set[Leaf]) -> None:
        """A path may be cut if it only led to a snapshot, or if the gradients are the same without it."""
        reference = self.rerun(True, 0)
        if reference.measures.cancelling and all(reference.measures.cancelling):
            return
        old, new = numbers.completed(reference), numbers.completed(self.after)
        if number in old and number in new and old[number].gradients:
            later = (each for each in new if each >= number and each in old and old[each].site == old[number].site)
            if not any(numbers.other_gradients(old[each], new[each], cut, strict=True) for each in later):
                self.cut_idle_path = True
                return
        passes = self.before.measures.passes
        if not any(paths.leaves_behind(each, each.reused - each.carried) & cut for each in passes.values()):
            raise Harmful(f"it cuts a gradient path inside one forward pass, in step {passes[number].step}")
        raise Rejected(f"it cuts a path of the gradient to {named(cut)}, in step {passes[number].step}")

    def _check_recomputed(self) -> None:
        reference = self.rerun(True, 0).measures
        if reference.pass_count < self.before.measures.pass_count:
            self.caveat = "it could not be checked whether the old value is intended as a snapshot"
        if any(reference.cancelling):
            raise MakesTermConstant("the loss would compare the value with itself, and not with an older one")
        if self.before.measures.uses_as_given:
            raise Rejected("it is the loss's target or weight, and no trial can tell whether it should learn")
        if self.before.measures.may_be_reference:
            raise Rejected(
                "the loss also uses a new value from the same layers, so the old one may be intended to stay fixed"
            )
        new = self.after.measures.passes
        for number, each in self.before.measures.passes.items():
            if each.reused and number in new and number - 1 in new and not new[number - 1].updates:
                self._check_other_optimizer(number)
        passes = self.before.measures.passes.values()
        sources = {leaf for each in passes for leaf in paths.leaves_behind(each, each.reused)}
        if sources and not sources & self._trained and not self.promise.resets:
            # Nothing that it comes from changes, so another value could only be new noise.
            self._check_numbers(Promise(SameLosses.ALWAYS))

    def _check_retained(self) -> None:
        """`retain_graph=True` is right only where a new forward pass would give the same gradients."""
        passes = self.after.measures.passes
        for number, now in passes.items():
            shared = (
                each for each in range(number) if each in passes and not now.reused.isdisjoint(passes[each].inputs)
            )
            if (first := next(shared, None)) is None:
                continue
            earlier, sources = passes[first], paths.leaves_behind(now, now.reused)
            updates = (update for each in range(first, number) if each in passes for update in passes[each].updates)
            if outdated := {leaf for update in updates for leaf in update.fed & sources}:
                raise Harmful(f"step {now.step} would use values made before {named(outdated)} changed")
            if now.site == earlier.site:
                self._check_same_loop(earlier, number)
            elif not earlier.updates and first == number - 1:
                self._check_other_optimizer(number)

    def _check_same_loop(self, earlier: MeasuredPass, number: int) -> None:
        """For two passes of one loop."""
        now = self.after.measures.passes[number]
        if now.gradients and set(earlier.roots) & (now.reused - set(now.roots)):
            raise Harmful("each pass would add the gradients of the earlier losses again")
        if replaced := paths.replaced(self.after.measures, number):
            raise Harmful(f"the gradient would go to {named(replaced)} that a new one has replaced")

    def _check_other_optimizer(self, number: int) -> None:
        """Of two losses in a row, one may not be intended to train the network that the other trains."""
        run = self.after.measures
        pair = run.passes[number - 1], run.passes[number]
        one, other = (each.gradients.keys() for each in pair)
        if run.optimizer_count > 1 and not run.update_count and one != other and one & other:
            raise Rejected(f"no update follows, so no trial can tell if both losses should train {named(one & other)}")
        served = [{each for each in run.updates_after(number) if each.holds & fed} for fed in (one, other)]
        for narrow, wide in ((0, 1), (1, 0)):
            if served[narrow] and served[narrow] < served[wide] and not pair[0].after_update:
                own = pair[narrow].gradients
                both = own.keys() & pair[wide].gradients.keys() & run.first_gradients.keys()
                applied = {leaf: abs(run.first_gradients[leaf]) for leaf in both}
                if mixed := {leaf for leaf in both if not numbers.close(own[leaf].norm, applied[leaf])}:
                    raise Rejected(
                        f"the loss of another optimizer would also train {named(mixed)}. If you want that, make this "
                        "edit by hand; if not, detach what goes into that loss"
                    )

    def _check_updates(self) -> None:
        promise, old, new = self.promise, self.before.measures, self.after.measures
        if promise.merges and self.after.finished and new.update_count < 2 and not new.changed:
            raise Harmful("the whole run would make only one update")
        if promise.delays and (written := new.written_before_update - old.written_before_update):
            raise OutdatesGradient(f"{named(written)} would be written, and then updated with the old values' gradient")
        if (promise.delays or promise.reorders) and (twice := _applied_twice(new)):
            raise Harmful(f"the same gradient of {named(twice)} would be applied twice")
        if promise.accumulates or promise.clears_always:
            ends = [number for number, each in old.passes.items() if each.updates]
            sites = (
                Counter(old.passes[each].site for each in range(a + 1, b + 1) if each in old.passes)
                for a, b in zip([-1, *ends], ends, strict=False)
            )
            rounds = Counter(max(each.values()) for each in sites)
            adds_up = rounds[1] * 2 < rounds.total()
            if promise.accumulates and not adds_up:
                raise Harmful("where the update is skipped, the gradient would stay for the next one")
            if promise.clears_always and adds_up:
                raise Harmful("it would throw away gradients that are intended to accumulate")

    def _check_numbers(self, promise: Promise) -> None:
        lenient = promise.values is SameLosses.ALWAYS or (promise.same_gradients and not promise.replaces)
        expected = self.rerun(True, 0) if lenient else self.before
        if lenient and expected.measures.pass_count < max(self.before.measures.pass_count, 1):
            # Some code, such as `torch.func`, does not run under saved-tensor hooks.
            if not self.before.measures.pass_count:
                raise Rejected("it can't be checked, as the old script fails before its first loss")
            lenient, expected = False, self.before
            promise = replace(promise, values=min(promise.values, SameLosses.BEFORE_UPDATE))
        old, new = expected.measures.passes, self.after.measures.passes
        losses = numbers.changed_losses(expected, self.after, promise.values)
        other = self._other_change(expected, self.after, promise)
        if not losses and not other:
            return
        # Blame the edit only if two runs of the old script agree with each other.
        again = self.rerun(lenient, 1)
        if noise := numbers.rounding_noise(expected, again):
            beyond = numbers.changed_losses(expected, self.after, promise.values, noise.loss)
            if losses := [number for number in losses if number in beyond or not old[number].after_update]:
                raise Harmful(numbers.describe_change(old[losses[0]], new[losses[0]]))
            if other := self._other_change(expected, self.after, promise, noise):
                raise Harmful(other)
            return
        unsteady = numbers.changed_losses(expected, again, promise.values)
        if losses and (not unsteady or losses[0] < unsteady[0]):
            raise Harmful(numbers.describe_change(old[losses[0]], new[losses[0]]))
        if other and not self._other_change(expected, again, promise):
            raise Harmful(other)
        if not promise.detaches and (other or not old[unsteady[0]].after_update):
            raise Rejected("it can't be checked, as the script's numbers differ from run to run; give it fixed seeds")
        self.caveat = "the script's numbers differ from run to run, so not all losses could be compared"

    def _other_change(
        self, expected: Outcome, after: Outcome, promise: Promise, noise: numbers.Noise | None = None
    ) -> str | None:
        noise = noise or numbers.Noise()
        # A loss that is now computed after the update is expected to give other gradients.
        only_first = promise.replaces and not expected.failure
        if promise.same_gradients and (
            leaves := numbers.changed_first_updates(expected, after, only_first, noise.gradient)
        ):
            return f"it changes the gradient that {named(leaves)} would be updated with"
        if promise.values is not SameLosses.ALWAYS:
            return None
        if leaves := numbers.changed_first_passes(expected, after, noise.gradient):
            return f"it changes the gradient of {named(leaves)}"
        is_exact = not promise.delays and expected.measures.guessed_at is None and not after.failure
        if is_exact and (names := numbers.unwritten(expected.measures, after.measures, noise)):
            return f"the write would no longer reach `{names[0]}`"
        return None


def _applied_twice(run: Measures) -> set[Leaf]:
    """The weights that one optimizer updates twice with no backward pass in between."""
    repeated = (update for each in run.passes.values() for update, count in Counter(each.updates).items() if count > 1)
    return {leaf for update in repeated for leaf in update.fed}
