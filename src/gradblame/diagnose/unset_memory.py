"""unset-memory: memory is read before it is written, and the result goes into a loss."""

from __future__ import annotations

from collections.abc import Iterable

from gradblame.diagnose.remedies import initialisers
from gradblame.diagnose.seams import assigned_names
from gradblame.diagnose.story import Detector, Scene, Story
from gradblame.record.origins import Allocation, join_of
from gradblame.record.passes import Running
from gradblame.source.sites import Trace
from gradblame.source.syntax import callee_of, piece_at


def tell_unset(scene: Scene, allocation: Allocation) -> Story:
    story = scene.story("unset-memory")
    piece = piece_at(allocation.trace.site)
    callee = callee_of(piece)
    call = callee.text if callee else allocation.operation
    story.name(*assigned_names(allocation.trace))
    amount = "before all of it is written" if allocation.partly_written else "before anything is written to it"
    story.message = f"{story.subject} is read {amount}: `{call}` gives uninitialised memory"
    step = scene.journal.step_at(allocation.tick)
    story.tell("made", allocation.trace, "allocated here, with whatever was in memory", step, blamed=True)
    story.tell("used", allocation.first_read, "read here", story.step)
    story.remedies += initialisers(piece)
    if not story.remedies:
        story.help.append("use `torch.zeros` or `torch.randn`, or fill it first, as `nn.init` does.")
    story.notes.append("the garbage is often finite, so this may seem to work and differ from run to run.")
    return story


class UnsetReads(Detector):
    """A dummy input that only measures a shape is read too, but reaches no loss."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._told: set[Trace] = set()

    def check_loss(self, running: Running) -> Iterable[Story]:
        if not self.probe.unset.was_read:
            return
        for node in running.executed:
            join = join_of(node)
            for origin in join.origins if join else ():
                if isinstance(origin, Allocation) and origin.trace not in self._told:
                    origin.reported = True
                    self._told.add(origin.trace)
                    story = tell_unset(self.scene, origin)
                    story.tell("passed", running.record.trace, "it reaches this loss", story.step)
                    yield story
