"""non-finite: a NaN or Inf reaches the loss or the gradients."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from gradblame.compat.dynamo import compiles_backward
from gradblame.compat.hooks import skips_overflows
from gradblame.compat.modes import is_plain_eager
from gradblame.compat.nodes import made_at, operation, saved_by, saves_tensors, sequence
from gradblame.compat.tensors import has_nan, is_finite
from gradblame.diagnose.causes import cause_of
from gradblame.diagnose.seams import assigned_names
from gradblame.diagnose.story import Detector, Scene, Story
from gradblame.diagnose.unset_memory import tell_unset
from gradblame.record.journal import Update
from gradblame.record.operations import tensors_in
from gradblame.record.passes import Running
from gradblame.record.values import Birth
from gradblame.source.flow import levels, parameters_of
from gradblame.source.sites import Trace
from gradblame.source.syntax import Piece, operands_of, piece_at

# GradScaler needs fewer halvings than this to find a scale that works, if there is one.
_HOPELESS_PASSES = 30


def tell_birth(scene: Scene, birth: Birth, reached: str, where: Trace | None, failed: bool = False) -> Story:
    """`reached` completes "a NaN ...": what the value went on to do."""
    if birth.allocation is not None:
        story = tell_unset(scene, birth.allocation)
        story.tell("failed" if failed else "passed", where, f"the garbage, non-finite this time, {reached}", story.step)
        return story
    story = scene.story("non-finite")
    step = scene.journal.step_at(birth.tick)
    value = "a NaN" if birth.was_nan else "an Inf"
    if birth.during in ("input", "constant"):
        _tell_arrival(scene, story, birth, value, step)
    elif birth.during == "unwatched":
        story.name(*assigned_names(birth.trace)[:1])
        story.message = f"{value} comes out of a call whose inside is not watched, and {reached}"
        story.tell("born", birth.trace, "it comes out of this call", step, blamed=True)
        story.help.append(
            "to find the operation, or an input that already holds it, run this call once with no `torch.compile` "
            "(set TORCHDYNAMO_DISABLE=1) and no `torch.func` transform."
        )
    else:
        what, cure = cause_of(birth)
        discarded = "discarded" in birth.facts and birth.source is None
        piece = piece_at(birth.trace.site) if birth.trace else None
        story.name(*assigned_names(birth.trace)[:1], *(each.text for each in (operands_of(piece) if piece else ())[:2]))
        story.message = f"{value} from {what} {reached}"
        story.tell("made", birth.source, "an operand has been non-finite since here", step)
        label = {"backward": "born here, in this operation's backward", "update": "born in this update"}
        story.tell(
            "born", birth.trace, label.get("forward" if discarded else birth.during, "born here"), step, blamed=True
        )
        story.tell_library("born", birth.trace, "by this line", step)
        story.tell(
            "used", birth.turned, "it comes back in this backward" if discarded else "it becomes a NaN here", step
        )
        story.help.append(cure)
        if "discarded" in birth.facts:
            story.notes.append(
                "the loss is finite because the value is masked out, as by `where`. That is too late: backward "
                "multiplies the unused branch's NaN by zero. Make the input safe before the operation."
            )
    story.tell("failed" if failed else "passed", where, f"it {reached} here", story.step)
    scene.ask_for_focus(story)
    return story


def _tell_arrival(scene: Scene, story: Story, birth: Birth, value: str, step: int | None) -> None:
    if "weight" in birth.facts:
        story.message = f"a weight holds {value}, and its birth was not seen"
        story.tell("used", birth.trace, "the weight is non-finite by here", step, blamed=not birth.tick)
        story.rerun = ["--focus", str(step or 1)] if scene.recorder.schedule.is_asked_for(step or 1) is False else None
        return
    entry = _entry(birth.trace) if "unseen" in birth.facts else piece_at(birth.trace.site) if birth.trace else None
    operands = [each.text for each in (operands_of(entry) if entry else ())]
    story.name(*operands[:2], *assigned_names(birth.trace)[:1])
    if birth.during == "constant":
        story.message = f"{value} that the program sets on purpose is not masked out before the loss"
        story.help.append("leave the masked positions out before they are summed or multiplied.")
    else:
        story.message = (
            f"the input {story.subject + ' ' if operands else ''}already holds {value} when it reaches PyTorch"
        )
        story.help.append(
            "look at how this data is loaded and scaled; a constant sample divided by its range gives 0/0."
        )
    story.tell("born", entry or birth.trace, "it comes in here", step, blamed=True)


def _entry(trace: Trace | None) -> Piece | None:
    """The outermost call that was handed the data as a mere argument."""
    pieces = levels(trace)
    while len(pieces) > 1:
        names = [each.node.id for each in operands_of(pieces[-1]) if isinstance(each.node, ast.Name)]
        if not names or not set(names) <= set(parameters_of(pieces[-1].scope)):
            break
        pieces.pop()
    return pieces[-1] if pieces else None


def tell_unwatched(scene: Scene, running: Running | None, where: Trace, message: str, failed: bool) -> Story:
    """Outside a close watch, only the tensors that the graph saved say anything."""
    story = scene.story("non-finite")
    story.message = message
    saving = sorted(filter(saves_tensors, running.graph.nodes), key=sequence) if running else []
    first = next((n for n in saving if any(has_nan(t) for saved in saved_by(n) for t in saved.tensors)), None)
    if first is not None:
        story.tell(
            "saved", made_at(first), f"the first NaN that the graph saved is in this {operation(first)}", story.step
        )
    story.tell(
        "failed" if failed else "passed", where, "fails here" if failed else "the loss is not finite here", story.step
    )
    scene.ask_for_focus(story)
    return story


class NonFinite(Detector):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.values = scene.probe.values
        # Gradients that came out non-finite, which matters only if they are used.
        self.pending: Birth | None = None
        self._pending_at: Trace | None = None
        self._bad_passes = 0
        # Weights that were finite before the update that is running. Others may hold a NaN on purpose.
        self._sound: set[int] = set()

    def found(self, story: Story) -> Iterable[Story]:
        """From here on everything is NaN, and no more is to be learned."""
        self.values.enabled = False
        return [story]

    def loss_is_not_finite(self, running: Running) -> Iterable[Story]:
        if not self.values.enabled:
            return ()
        return self.found(tell_unwatched(self.scene, running, running.record.trace, "the loss is not finite", False))

    def check_loss(self, running: Running) -> Iterable[Story]:
        spoilt = next((root for root in running.roots if root.numel() == 1 and not is_finite(root)), None)
        if spoilt is None or not self.values.enabled or running.record.parent is not None:
            return ()
        birth = self.values.birth_of(spoilt)
        if birth is None:
            return self.loss_is_not_finite(running)
        if birth.during == "scaling":
            return ()
        if birth.allocation is not None and birth.allocation.reported:
            self.values.enabled = False
            return ()
        if "weight" in birth.facts and self.pending is not None:
            birth = self.pending
        return self.found(tell_birth(self.scene, birth, "reaches the loss", running.record.trace))

    def before_pass(self, running: Running) -> Iterable[Story]:
        if self.values.enabled and not compiles_backward():
            thorough = self.scene.recorder.schedule.is_thorough(self.journal.step)
            running.watch = self.values.watch_backward(running.graph, thorough)
        return ()

    def after_pass(self, running: Running, result: Any) -> Iterable[Story]:
        watch = running.watch
        if watch is None or not watch.received:
            self._bad_passes = 0
            return ()
        births = {
            id(leaf): watch.received[node] for node, leaf in running.graph.leaves.items() if node in watch.received
        }
        gradients = [(births[key], leaf.grad) for key, leaf in running.fed.items() if key in births]
        if not running.record.fills_grad:
            pairs = zip(running.wanted, result, strict=False)
            gradients = [(births.get(id(each)) or watch.latest, gradient) for each, gradient in pairs if watch.latest]
        spoilt = [(birth, each) for birth, each in gradients if each is not None and not is_finite(each)]
        for birth, gradient in spoilt:
            self.values.births.set(gradient, birth)
        if spoilt:
            self.pending, self._pending_at = spoilt[0][0], running.record.trace
            self.values.latest = self.pending
            self._bad_passes += 1
        if self.pending is not None and self._bad_passes > _HOPELESS_PASSES and self.journal.trainers:
            return self.found(
                tell_birth(self.scene, self.pending, "spoils the gradients of every pass", self._pending_at)
            )
        return ()

    def updating(self, update: Update) -> Iterable[Story]:
        self._sound = set()
        if not self.values.enabled or not self.scene.recorder.close:
            return ()
        if self.scene.recorder.schedule.is_thorough(self.journal.step):
            self._sound = {id(each) for each in update.trainer.parameters if is_finite(each)}
        optimizer = update.trainer.optimizer()
        if optimizer is None or not self.values.births.entries or skips_overflows(optimizer):
            self._bad_passes = 0
            return ()
        for gradient in tensors_in([each.grad for each in update.trainer.parameters]):
            birth = self.values.birth_of(gradient)
            if birth is not None and not is_finite(gradient):
                return self.found(tell_birth(self.scene, birth, "reaches the weights", update.trace))
        self._bad_passes = 0
        return ()

    def updated(self, update: Update) -> Iterable[Story]:
        if not self.values.enabled or not self._sound or not is_plain_eager():
            return ()
        weights = (each for each in update.trainer.parameters if id(each) in self._sound)
        spoilt: Tensor | None = next(filter(has_nan, weights), None)
        if spoilt is None or spoilt.grad is None or not is_finite(spoilt.grad):
            return ()
        facts = frozenset({"half"} if spoilt.element_size() == 2 else ())
        birth = Birth("step", update.trace, update.tick, True, "update", facts)
        return self.found(tell_birth(self.scene, birth, "is in the weights", None))

    def finish(self, whole_run: bool) -> Iterable[Story]:
        if not self.values.enabled or self.pending is None or not self._bad_passes:
            return ()
        story = tell_birth(self.scene, self.pending, "reaches the gradients", self._pending_at)
        if self.journal.trainers or self.journal.updates:
            story.severity = "note"
            story.notes.append("no update was made with those gradients.")
        return [story]
