"""unset-memory: memory is read before it is written, and the result goes into a loss."""

from __future__ import annotations

from collections.abc import Iterable

from gradblame.diagnose.remedies import initialisers
from gradblame.diagnose.seams import assigned_names
from gradblame.diagnose.story import Detector, FindingBuilder, Scene
from gradblame.record.evidence import Evidence
from gradblame.record.origins import Allocation, join_of
from gradblame.record.passes import ActivePass
from gradblame.source.sites import CallStack
from gradblame.source.syntax import callee_of, source_at


def tell_unset(scene: Scene, allocation: Allocation) -> FindingBuilder:
    builder = scene.builder("unset-memory")
    piece = source_at(allocation.stack.site)
    callee = callee_of(piece)
    call = callee.text if callee else allocation.operation
    builder.name(*assigned_names(allocation.stack))
    amount = "before all of it is written" if allocation.partly_written else "before anything is written to it"
    builder.message = f"{builder.subject} is read {amount}: `{call}` gives uninitialised memory"
    step = scene.journal.step_at(allocation.update_count)
    builder.add_event("made", allocation.stack, "allocated here, with whatever was in memory", step, blamed=True)
    builder.add_event("used", allocation.first_read, "read here", builder.step)
    builder.remedies += initialisers(piece)
    if not builder.remedies:
        builder.help.append("use `torch.zeros` or `torch.randn`, or fill it first, as `nn.init` does.")
    builder.notes.append("the garbage is often finite, so this may seem to work and differ from run to run.")
    return builder


class UnsetReads(Detector):
    """A dummy input that only measures a shape is read too, but reaches no loss."""

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._told: set[CallStack] = set()

    def check_loss(self, active: ActivePass) -> Iterable[FindingBuilder]:
        if not self.tracer.unset.was_read:
            return
        for node in active.executed:
            join = join_of(node)
            for origin in join.origins if join else ():
                if isinstance(origin, Allocation) and origin.stack not in self._told:
                    origin.reported = True
                    self._told.add(origin.stack)
                    builder = tell_unset(self.scene, origin)
                    builder.add_event("passed", active.record.stack, "it reaches this loss", builder.step)
                    yield builder
