"""The words for wrong-mode."""

from __future__ import annotations

from dataclasses import dataclass

from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.model import Severity
from gradblame.source.sites import CallStack
from gradblame.source.syntax import callee_name, callee_of, source_at
from gradblame.wording.builder import FindingBuilder, describe


@dataclass(frozen=True, kw_only=True)
class TrainedInEvalMode(Cause):
    kind: Kind = "wrong-mode"
    switched: CallStack
    update: CallStack
    steps: int
    has_dropout: bool
    has_norms: bool
    # The step after which the same happened before, until a `train()` ended it.
    earlier_step: int | None


@dataclass(frozen=True, kw_only=True)
class EvaluatedInTrainMode(Cause):
    kind: Kind = "wrong-mode"
    severity: Severity = "warning"
    # The first dropout or BatchNorm that worked as in training, and the call of the model around it.
    layer: CallStack
    called: CallStack
    scored: CallStack
    operations: tuple[str, ...]
    # The model is in eval mode, and that call drops out all the same.
    ignores_mode: bool


@describe.register
def _trained_in_eval_mode(cause: TrainedInEvalMode, out: FindingBuilder) -> None:
    model = cause.names[0]
    effects = ["dropout is off"] if cause.has_dropout else []
    if cause.has_norms:
        effects.append("BatchNorm's statistics are frozen")
    out.message = f"`{model}` is trained in eval mode, so {' and '.join(effects)}"
    before = (cause.step or 1) - 1 or None
    out.add_event("written", cause.switched, "eval mode is set here, and the training goes on", before, blamed=True)
    out.add_event("updated", cause.update, f"trained here in eval mode, for {cause.steps:,} steps so far", cause.step)
    if cause.earlier_step is not None:
        out.notes.append(f"the same happened after step {cause.earlier_step:,}, until a later `train()`.")
    if cause.switched.inner and cause.switched.site is cause.update.site:
        out.blame_library(cause.switched, "call `.train()` on the model after each evaluation.")
    elif loop := out.terms.loop_at(cause.update):
        out.help.append(f"call `.train()` on the model after this, and before {loop.name} goes on with the training.")
    elif cause.earlier_step is not None:
        out.help.append(f"call `{model}.train()` directly after this evaluation.")
    else:
        out.help.append(f"call `{model}.train()` before the training goes on, for example at the start of each epoch.")
    if cause.severity == "note":
        out.notes.append("no evaluation was seen after this `eval()`, so it may be intended.")


@describe.register
def _evaluated_in_train_mode(cause: EvaluatedInTrainMode, out: FindingBuilder) -> None:
    if cause.ignores_mode:
        _ignores_mode(cause, out)
    else:
        _not_switched(cause, out)
    if cause.scored.site is None or cause.scored.site.line != out.events[-1].line:
        out.add_event("used", cause.scored, "its results are used here", cause.step)


def _ignores_mode(cause: EvaluatedInTrainMode, out: FindingBuilder) -> None:
    out.message = "dropout stays on in eval mode, so the evaluation's score is random"
    out.add_event("made", cause.layer, "this drops values though the model is in eval mode", cause.step, blamed=True)
    call = source_at(cause.layer.origin)
    if "attention" in cause.operations[0]:
        advice = "pass `dropout_p=0.0` unless `self.training` is true."
    elif "dropout" not in cause.operations[0]:
        advice = "return the input as it is, unless `self.training` is true."
    elif call is None or callee_name(call.node) == cause.operations[0]:
        advice = f"pass `training=self.training`: `F.{cause.operations[0]}` doesn't look at the model's mode."
    else:
        advice = "make this layer in `__init__`, as an attribute or in an `nn.ModuleList`, so that `eval()` reaches it."
    if cause.layer.inner:
        out.blame_library(cause.layer, advice)
    else:
        out.help.append(advice)


def _not_switched(cause: EvaluatedInTrainMode, out: FindingBuilder) -> None:
    callee = callee_of(source_at(cause.called.site)) if not cause.called.inner else None
    out.name(callee.quote if callee else None, *cause.names)
    effects = ["dropout is on"] if set(cause.operations) - {"batch_norm"} else []
    if "batch_norm" in cause.operations:
        effects.append("BatchNorm uses the statistics of each batch")
        out.notes.append("BatchNorm also adds these batches to its running statistics, which changes the model.")
    subject = out.subject if out.names else "the model"
    out.message = f"{subject} is evaluated in train mode, so {' and '.join(effects)}"
    out.add_event("used", cause.called, "it runs here with no gradients, but in train mode", cause.step, blamed=True)
    model = out.names[0] if out.names else "model"
    out.help.append(f"call `{model}.eval()` before this, and `{model}.train()` before the training goes on.")
