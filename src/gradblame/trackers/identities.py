"""For reruns: matches the weights of one run with those of the next, and finds weights that are updated by hand."""

from __future__ import annotations

from collections import Counter

from torch import Tensor

from gradblame.compat.patches import Patches
from gradblame.compat.reruns import weak_reference
from gradblame.compat.samples import checksum, fingerprint, numbers
from gradblame.compat.tensors import allow_swaps, is_readable, shape_of
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.trackers.registrations import Registrations


class Identities(Tracker):
    """Gives each weight a `lasting_key`, which doesn't depend on the order of passes, since a repair may change that.

    A module's parameter is named by its creation: "Linear.weight #3". Any other tensor is named by its first values.
    """

    needs = (Registrations,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._counts: Counter[str] = Counter()
        # The parameters that modules have registered, in that order.
        self.registered: list[Weight] = []

    def install(self, patches: Patches) -> None:
        allow_swaps(patches)

    @on(events.Registered)
    def _registered(self, event: events.Registered) -> None:
        if isinstance(event.member, Tensor) and not self.knows(event.member):
            self.registered.append(self._with_key(event.member, f"{type(event.owner).__name__}.{event.name}"))

    def knows(self, tensor: Tensor) -> bool:
        weight = self.watch.accounts.get(tensor)
        return weight is not None and weight.lasting_key is not None

    def of(self, tensor: Tensor) -> Weight:
        if self.knows(tensor):
            return self.watch.accounts.of(tensor)
        return self._with_key(tensor, f"{shape_of(tensor)} {fingerprint(tensor)[0]:.5g}")

    def _with_key(self, tensor: Tensor, description: str) -> Weight:
        self._counts[description] += 1
        weight = self.watch.accounts.of(tensor)
        weight.lasting_key, weight.ref = f"{description} #{self._counts[description]}", weak_reference(tensor)
        return weight


class HandUpdates(Tracker):
    """Finds the leaves that change between two backward passes, though no optimizer updates them.

    It compares their values, since `w.data -= rate * w.grad` or a write through NumPy leaves no other sign.
    """

    needs = (Identities,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._identities = watch.get(Identities)
        self._sums: dict[Weight, int] = {}
        # The weights of the optimizers that have stepped.
        self._held: set[Weight] = set()
        # The weights that had changed at the last `look`, which comes before each outermost pass.
        self.changed: list[Weight] = []

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> None:
        record = event.active.record
        if record.transformed:
            self.changed = []
            return
        if record.parent is None:
            self.look()
        reached = map(self._identities.of, event.active.graph.leaves.values())
        self._sums |= self._checksums([weight for weight in reached if weight not in self._sums])

    @on(events.UpdateCounted)
    def _after_update(self, event: events.UpdateCounted) -> None:
        self._held.update(map(self._identities.of, event.update.optimizer.parameters))

    def look(self) -> None:
        before, self._sums = self._sums, self._checksums(list(self._sums))
        self.changed = [weight for weight, total in self._sums.items() if total != before[weight]]

    def _checksums(self, weights: list[Weight]) -> dict[Weight, int]:
        tensors = {weight: weight.ref() for weight in weights if weight.ref and weight not in self._held}
        sums = {weight: checksum(each) for weight, each in tensors.items() if each is not None and is_readable(each)}
        return dict(zip(sums, numbers(list(sums.values())), strict=True))
