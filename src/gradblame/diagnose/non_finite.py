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
from gradblame.diagnose.story import Detector, FindingBuilder, Scene
from gradblame.diagnose.unset_memory import tell_unset
from gradblame.record.calls import tensors_in
from gradblame.record.evidence import Evidence
from gradblame.record.journal import Update
from gradblame.record.passes import ActivePass
from gradblame.record.values import Birth
from gradblame.source.flow import parameters_of, user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, operands_of, source_at

# GradScaler needs fewer halvings than this to find a scale that works, if there is one.
_HOPELESS_PASSES = 30


def tell_birth(
    scene: Scene, birth: Birth, reached: str, where: CallStack | None, failed: bool = False
) -> FindingBuilder:
    """`reached` completes "a NaN ...": what the value went on to do."""
    if birth.allocation is not None:
        builder = tell_unset(scene, birth.allocation)
        builder.add_event(
            "failed" if failed else "passed", where, f"the garbage, non-finite this time, {reached}", builder.step
        )
        return builder
    builder = scene.builder("non-finite")
    step = scene.journal.step_at(birth.update_count)
    value = "a NaN" if birth.was_nan else "an Inf"
    if birth.during in ("input", "constant"):
        _tell_arrival(scene, builder, birth, value, step)
    elif birth.during == "unwatched":
        builder.name(*assigned_names(birth.stack)[:1])
        builder.message = f"{value} comes out of a call whose inside is not watched, and {reached}"
        builder.add_event("born", birth.stack, "it comes out of this call", step, blamed=True)
        builder.help.append(
            "to find the operation, or an input that already holds it, run this call once with no `torch.compile` "
            "(set TORCHDYNAMO_DISABLE=1) and no `torch.func` transform."
        )
    else:
        what, cure = cause_of(birth)
        discarded = "discarded" in birth.facts and birth.source is None
        piece = source_at(birth.stack.site) if birth.stack else None
        builder.name(
            *assigned_names(birth.stack)[:1], *(each.text for each in (operands_of(piece) if piece else ())[:2])
        )
        builder.message = f"{value} from {what} {reached}"
        builder.add_event("made", birth.source, "an operand has been non-finite since here", step)
        label = {"backward": "born here, in this operation's backward", "update": "born in this update"}
        builder.add_event(
            "born", birth.stack, label.get("forward" if discarded else birth.during, "born here"), step, blamed=True
        )
        builder.add_library_event("born", birth.stack, "by this line", step)
        builder.add_event(
            "used", birth.turned, "it comes back in this backward" if discarded else "it becomes a NaN here", step
        )
        builder.help.append(cure)
        if "discarded" in birth.facts:
            builder.notes.append(
                "the loss is finite because the value is masked out, as by `where`. That is too late: backward "
                "multiplies the unused branch's NaN by zero. Make the input safe before the operation."
            )
    builder.add_event("failed" if failed else "passed", where, f"it {reached} here", builder.step)
    scene.ask_for_focus(builder)
    return builder


def _tell_arrival(scene: Scene, builder: FindingBuilder, birth: Birth, value: str, step: int | None) -> None:
    if "weight" in birth.facts:
        builder.message = f"a weight holds {value}, and its birth was not seen"
        builder.add_event("used", birth.stack, "the weight is non-finite by here", step, blamed=not birth.update_count)
        builder.rerun = (
            ["--focus", str(step or 1)] if scene.recorder.schedule.is_asked_for(step or 1) is False else None
        )
        return
    entry = _entry(birth.stack) if "unseen" in birth.facts else source_at(birth.stack.site) if birth.stack else None
    operands = [each.text for each in (operands_of(entry) if entry else ())]
    builder.name(*operands[:2], *assigned_names(birth.stack)[:1])
    if birth.during == "constant":
        builder.message = f"{value} that the program sets on purpose is not masked out before the loss"
        builder.help.append("leave the masked positions out before they are summed or multiplied.")
    else:
        builder.message = (
            f"the input {builder.subject + ' ' if operands else ''}already holds {value} when it reaches PyTorch"
        )
        builder.help.append(
            "look at how this data is loaded and scaled; a constant sample divided by its range gives 0/0."
        )
    builder.add_event("born", entry or birth.stack, "it comes in here", step, blamed=True)


def _entry(stack: CallStack | None) -> SourceNode | None:
    """The outermost call that was handed the data as a mere argument."""
    pieces = user_calls(stack)
    while len(pieces) > 1:
        names = [each.node.id for each in operands_of(pieces[-1]) if isinstance(each.node, ast.Name)]
        if not names or not set(names) <= set(parameters_of(pieces[-1].scope)):
            break
        pieces.pop()
    return pieces[-1] if pieces else None


def tell_unwatched(
    scene: Scene, active: ActivePass | None, where: CallStack, message: str, failed: bool
) -> FindingBuilder:
    """Outside a close watch, only the tensors that the graph saved say anything."""
    builder = scene.builder("non-finite")
    builder.message = message
    saving = sorted(filter(saves_tensors, active.graph.nodes), key=sequence) if active else []
    first = next((n for n in saving if any(has_nan(t) for saved in saved_by(n) for t in saved.tensors)), None)
    if first is not None:
        builder.add_event(
            "saved", made_at(first), f"the first NaN that the graph saved is in this {operation(first)}", builder.step
        )
    builder.add_event(
        "failed" if failed else "passed", where, "fails here" if failed else "the loss is not finite here", builder.step
    )
    scene.ask_for_focus(builder)
    return builder


class NonFinite(Detector):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self.values = self.scene.tracer.values
        # Gradients that came out non-finite, which matters only if they are used.
        self.pending: Birth | None = None
        self._pending_at: CallStack | None = None
        self._bad_passes = 0
        # Weights that were finite before the update that is running. Others may hold a NaN on purpose.
        self._sound: set[int] = set()

    def found(self, builder: FindingBuilder) -> Iterable[FindingBuilder]:
        """From here on everything is NaN, and no more is to be learned."""
        self.values.enabled = False
        return [builder]

    def loss_is_not_finite(self, active: ActivePass) -> Iterable[FindingBuilder]:
        if not self.values.enabled:
            return ()
        return self.found(tell_unwatched(self.scene, active, active.record.stack, "the loss is not finite", False))

    def check_loss(self, active: ActivePass) -> Iterable[FindingBuilder]:
        spoilt = next((root for root in active.roots if root.numel() == 1 and not is_finite(root)), None)
        if spoilt is None or not self.values.enabled or active.record.parent is not None:
            return ()
        birth = self.values.birth_of(spoilt)
        if birth is None:
            return self.loss_is_not_finite(active)
        if birth.during == "scaling":
            return ()
        if birth.allocation is not None and birth.allocation.reported:
            self.values.enabled = False
            return ()
        if "weight" in birth.facts and self.pending is not None:
            birth = self.pending
        return self.found(tell_birth(self.scene, birth, "reaches the loss", active.record.stack))

    def before_pass(self, active: ActivePass) -> Iterable[FindingBuilder]:
        if self.values.enabled and not compiles_backward():
            thorough = self.scene.recorder.schedule.is_thorough(self.journal.step)
            active.watch = self.values.watch_backward(active.graph, thorough)
        return ()

    def after_pass(self, active: ActivePass, result: Any) -> Iterable[FindingBuilder]:
        watch = active.watch
        if watch is None or not watch.received:
            self._bad_passes = 0
            return ()
        births = {
            id(leaf): watch.received[node] for node, leaf in active.graph.leaves.items() if node in watch.received
        }
        gradients = [(births[key], leaf.grad) for key, leaf in active.fed.items() if key in births]
        if not active.record.fills_grad:
            pairs = zip(active.wanted, result, strict=False)
            gradients = [(births.get(id(each)) or watch.latest, gradient) for each, gradient in pairs if watch.latest]
        spoilt = [(birth, each) for birth, each in gradients if each is not None and not is_finite(each)]
        for birth, gradient in spoilt:
            self.values.births.set(gradient, birth)
        if spoilt:
            self.pending, self._pending_at = spoilt[0][0], active.record.stack
            self.values.latest = self.pending
            self._bad_passes += 1
        if self.pending is not None and self._bad_passes > _HOPELESS_PASSES and self.journal.optimizers:
            return self.found(
                tell_birth(self.scene, self.pending, "spoils the gradients of every pass", self._pending_at)
            )
        return ()

    def updating(self, update: Update) -> Iterable[FindingBuilder]:
        self._sound = set()
        if not self.values.enabled or not self.scene.recorder.tracing:
            return ()
        if self.scene.recorder.schedule.is_thorough(self.journal.step):
            self._sound = {id(each) for each in update.optimizer.parameters if is_finite(each)}
        optimizer = update.optimizer.ref()
        if optimizer is None or not self.values.births.entries or skips_overflows(optimizer):
            self._bad_passes = 0
            return ()
        for gradient in tensors_in([each.grad for each in update.optimizer.parameters]):
            birth = self.values.birth_of(gradient)
            if birth is not None and not is_finite(gradient):
                return self.found(tell_birth(self.scene, birth, "reaches the weights", update.stack))
        self._bad_passes = 0
        return ()

    def updated(self, update: Update) -> Iterable[FindingBuilder]:
        if not self.values.enabled or not self._sound or not is_plain_eager():
            return ()
        weights = (each for each in update.optimizer.parameters if id(each) in self._sound)
        spoilt: Tensor | None = next(filter(has_nan, weights), None)
        if spoilt is None or spoilt.grad is None or not is_finite(spoilt.grad):
            return ()
        facts = frozenset({"half"} if spoilt.element_size() == 2 else ())
        birth = Birth("step", update.stack, update.update_count, True, "update", facts)
        return self.found(tell_birth(self.scene, birth, "is in the weights", None))

    def finish(self, whole_run: bool) -> Iterable[FindingBuilder]:
        if not self.values.enabled or self.pending is None or not self._bad_passes:
            return ()
        builder = tell_birth(self.scene, self.pending, "reaches the gradients", self._pending_at)
        if self.journal.optimizers or self.journal.updates:
            builder.severity = "note"
            builder.notes.append("no update was made with those gradients.")
        return [builder]
