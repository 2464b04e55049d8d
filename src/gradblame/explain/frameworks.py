"""Advice in a training framework's own terms.

Where a framework runs the loop, backward, the update and `zero_grad` all happen at one line of the user's, such as
`trainer.fit(...)`. Advice to edit "that line" is useless, so it is swapped for advice about the framework's hooks.
"""

from __future__ import annotations

import ast
import inspect
import sys
from dataclasses import dataclass, replace
from types import CodeType, FrameType

from gradblame.explain.builder import FindingBuilder
from gradblame.report.model import Event
from gradblame.report.remedies import (
    ClearGradients,
    Delay,
    DetachState,
    LogDetached,
    Remedy,
    ResetState,
    RetainGraph,
    Span,
    listed,
)
from gradblame.source.sites import Locator, frames_from
from gradblame.source.syntax import SourceNode, callee_name, source_nodes


@dataclass(frozen=True)
class _Framework:
    name: str
    # The user's method that returns the loss.
    loss_method: str
    # Where to put what must follow each backward pass.
    after_pass: str
    # How to take over the loop's work.
    by_hand: str
    log: str


_LIGHTNING = _Framework(
    "Lightning",
    "`training_step`",
    "in `on_train_batch_end`",
    "set `self.automatic_optimization = False`, and call `self.manual_backward(loss)` and the optimizers yourself.",
    "`self.log(name, value, on_epoch=True)` averages a value over the epoch and keeps no graph.",
)
_TRAINER = _Framework(
    "Trainer",
    "`compute_loss`",
    "at the start of `compute_loss`, or in a TrainerCallback's `on_substep_end` and `on_step_end`",
    "override `training_step`, and call `self.accelerator.backward(loss)` yourself.",
    "`self.log({name: value.item()})` records a number with the Trainer's own.",
)
# The module and the method that start each loop.
_LOOPS = {
    ("lightning.pytorch.trainer.trainer", "fit"): _LIGHTNING,
    ("pytorch_lightning.trainer.trainer", "fit"): _LIGHTNING,
    ("transformers.trainer", "train"): _TRAINER,
}
_ONE_PASS = "or add the losses and call backward once"


def translate(builder: FindingBuilder, locator: Locator) -> None:
    """Reword the story's help where the framework, not the user, calls backward and the optimizer."""
    if any(module in sys.modules for module, _ in _LOOPS) and (loop := _running_loop(locator)) is not None:
        loop.translate(builder)
        _name_the_backward_call(builder, locator)
    elif "accelerate" in sys.modules:
        _name_the_backward_call(builder, locator)
        _explain_accumulate(builder, locator)


def _running_loop(locator: Locator) -> _Loop | None:
    for frame in frames_from(sys._getframe()):
        framework = _LOOPS.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name))
        if framework is not None and (site := locator.stack(frame, whole=False).site) is not None:
            return _Loop(framework, site.span, frame, locator)
    return None


@dataclass
class _Loop:
    framework: _Framework
    # The user's call that started it.
    start: Span
    frame: FrameType
    locator: Locator

    def _is_start(self, places: list[Span] | list[Event]) -> bool:
        return bool(places) and (places[-1].file, places[-1].line) == (self.start.file, self.start.line)

    def translate(self, builder: FindingBuilder) -> None:
        name = self.framework.name
        kept: list[Remedy] = []
        advice: list[str] = []
        for remedy in builder.remedies:
            if isinstance(remedy, ClearGradients):
                remedy = self._without_own_clearing(builder, remedy)
            words = self._in_place_of(builder, remedy)
            if not words:
                kept.append(remedy)
            elif isinstance(remedy, DetachState):
                # It can also be done as the user's own method begins.
                builder.reworded.append(remedy)
            advice += words
        if any(isinstance(each, LogDetached) for each in kept):
            builder.help.append(self.framework.log)
        builder.remedies[:], builder.help[:0] = kept, advice
        builder.events[:] = [
            replace(each, text=f"{each.text}, inside {name}") if self._is_start([each]) else each
            for each in builder.events
        ]
        vague = f"an update (line {self.start.line})"
        builder.notes[:] = [each.replace(vague, f"{name}'s update") for each in builder.notes]

    def _in_place_of(self, builder: FindingBuilder, remedy: Remedy) -> list[str]:
        """Nothing for a remedy that needs no line of the framework's."""
        terms = self.framework
        if isinstance(remedy, DetachState) and self._is_start(remedy.update or remedy.backward):
            return [
                f"to carry the values on, detach {listed(remedy.names, most=6)} {terms.after_pass}. Do it there, not "
                "at every use, which would also cut the gradient within one pass."
            ]
        if isinstance(remedy, ResetState) and self._is_start(remedy.update or remedy.backward):
            return [f"if batches are independent, reset {listed(remedy.names)} at the start of {terms.loss_method}."]
        if isinstance(remedy, Delay) and self._is_start(remedy.backward):
            builder.help[:] = [each for each in builder.help if "after the update" not in each]
            return [
                f"{terms.name} runs backward only after {terms.loss_method} returns, so make {remedy.what} "
                f"{terms.after_pass}.",
                f"or {terms.by_hand}",
            ]
        if isinstance(remedy, RetainGraph) and self._is_start(builder.events):
            return self._second_pass(builder, remedy)
        if isinstance(remedy, ClearGradients) and self._is_start(remedy.update):
            return self._clearing(builder, remedy)
        return []

    def _second_pass(self, builder: FindingBuilder, remedy: RetainGraph) -> list[str]:
        terms, call = self.framework, _call_at(self.locator, remedy.at)
        # A penalty that is made with `autograd.grad` does need to keep the graph.
        if call is None or not (callee_name(call.node) or "").endswith("backward"):
            return []
        builder.help[:] = [each for each in builder.help if not each.startswith(_ONE_PASS)]
        builder.notes[:] = [each for each in builder.notes if not each.startswith("retain_graph")]
        builder.notes.append("retain_graph=True would stop the error, but a term in both passes would count twice.")
        return [
            f"{terms.name} calls backward itself, on what {terms.loss_method} returns. Return the whole loss, and "
            f"take out the call on line {remedy.at.line}.",
            f"or {terms.by_hand}",
        ]

    def _without_own_clearing(self, builder: FindingBuilder, remedy: ClearGradients) -> ClearGradients:
        """A framework also clears gradients for its own ends, as before validation. That is no misplaced call."""
        if not self._is_start(remedy.misplaced):
            return remedy
        events = [each for each in builder.events if not (each.role == "cleared" and self._is_start([each]))]
        builder.events[:] = [replace(each, blamed=each.role == "passed") for each in events]
        return replace(remedy, misplaced=[])

    def _clearing(self, builder: FindingBuilder, remedy: ClearGradients) -> list[str]:
        name = self.framework.name
        if sum(each.role == "updated" for each in builder.events) < 2 and remedy.misplaced:
            return [f"{name} clears the gradients itself, so take out the call on line {remedy.misplaced[-1].line}."]
        override = self._override("optimizer_zero_grad")
        if override is None:
            return [f"{name}'s call of `zero_grad` leaves these gradients: look for an override of it."]
        builder.events[:] = [replace(each, blamed=False) for each in builder.events]
        builder.add_event("cleared", override, "this override does not clear them", blamed=True)
        builder.events.insert(1, builder.events.pop())
        return ["call `optimizer.zero_grad()` in `optimizer_zero_grad`, or take the override out."]

    def _override(self, method: str) -> SourceNode | None:
        """The user's definition of one of the model's hooks."""
        code = getattr(inspect.getattr_static(self.frame.f_locals.get("model"), method, None), "__code__", None)
        if not isinstance(code, CodeType) or not self.locator.is_user(code):
            return None
        pieces = source_nodes(self.locator.file(code.co_filename))
        named = (each for each in pieces if isinstance(each.node, ast.FunctionDef) and each.node.name == method)
        return min(
            (each for each in named if each.line >= code.co_firstlineno), key=lambda each: each.line, default=None
        )


def _call_at(locator: Locator, span: Span) -> SourceNode | None:
    pieces = (piece for file in locator.user_files() if file.name == span.file for piece in source_nodes(file))
    return next((each for each in pieces if isinstance(each.node, ast.Call) and each.span == span), None)


def _name_the_backward_call(builder: FindingBuilder, locator: Locator) -> None:
    """A bare `loss.backward()` would miss the framework's scaling, so the advice names the call that is in use."""
    calls = (_call_at(locator, each.at) for each in builder.remedies if isinstance(each, RetainGraph))
    for call in calls:
        if call is not None and isinstance(call.node, ast.Call) and call.node.args:
            callee = call.at(call.node.func).text
            if callee.endswith("backward"):
                named = f"or add the losses and call `{callee}` once"
                builder.help[:] = [each.replace(_ONE_PASS, named) for each in builder.help]


def _explain_accumulate(builder: FindingBuilder, locator: Locator) -> None:
    for remedy in builder.remedies:
        misplaced = remedy.misplaced if isinstance(remedy, ClearGradients) else []
        call = _call_at(locator, misplaced[-1]) if misplaced else None
        blocks = [node for node in call.around() if isinstance(node, ast.With)] if call else []
        if any(callee_name(item.context_expr) == "accumulate" for block in blocks for item in block.items):
            builder.help.append(
                "under `accelerator.accumulate`, `zero_grad` acts only in the batch that updates. Anywhere before "
                "that update, it wipes out what the earlier batches added."
            )
