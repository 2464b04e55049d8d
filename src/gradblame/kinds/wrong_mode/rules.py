"""wrong-mode: training goes on in eval mode, or an evaluation runs in train mode."""

from __future__ import annotations

from torch import nn

from gradblame.compat.modules import drops_out, is_training, keeps_statistics, layers_with_modes
from gradblame.compat.objects import parameters_in
from gradblame.kinds.wrong_mode.evidence import EvalCall, EvaluationEnded, Modes
from gradblame.kinds.wrong_mode.words import EvaluatedInTrainMode, TrainedInEvalMode
from gradblame.ledger.records import Update
from gradblame.recorder import events
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.source.sites import CallStack

# A few steps in eval mode do no lasting harm.
_STEPS_IN_EVAL_MODE = 20


class WrongModes(Tracker):
    needs = (Modes,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._modes = watch.get(Modes)
        self._judged: set[CallStack] = set()
        self._suspicion: Suspicion[None] = Suspicion(watch)

    @on(events.UpdateCounted)
    def _updated(self, event: events.UpdateCounted) -> Found:
        for call in list(self._modes.eval_calls.values()):
            model = call.model()
            if model is None or call.stack in self._judged or self.journal.steps - call.step < _STEPS_IN_EVAL_MODE:
                continue
            if not is_training(model) and self.watch.may_look() and _is_trained(model, event.update):
                self._judged.add(call.stack)
                yield from self._trained_in_eval_mode(model, call, event.update)

    def _trained_in_eval_mode(self, model: nn.Module, call: EvalCall, update: Update) -> Found:
        layers = layers_with_modes(model).values()
        has_dropout = any(map(drops_out, layers)) or call.stack in self._modes.before_idle_dropout
        has_norms = any(map(keeps_statistics, layers))
        if not (has_dropout or has_norms) or any(map(is_training, layers)):
            return
        holder = self.watch.names.holders().of(model)
        # A part of a model, such as its backbone, is put in eval mode on purpose.
        if holder is None or any(is_training(outer.thing) for outer in holder.modules):
            return
        yield TrainedInEvalMode(
            step=call.step + 1,
            severity="warning" if call.stack in self._modes.before_evaluations else "note",
            names=[holder.name],
            switched=call.stack,
            update=update.stack,
            steps=self.journal.steps - call.step,
            has_dropout=has_dropout,
            has_norms=has_norms,
        )

    @on(EvaluationEnded)
    def _evaluation_ended(self, event: EvaluationEnded) -> Found:
        evaluation = event.evaluation
        if evaluation.is_intended or evaluation.scored is None:
            return
        if not self._suspicion.sighted(evaluation.layer, needed=1):
            return
        model = evaluation.model and evaluation.model()
        holder = None if model is None else self.watch.names.holders().of(model)
        yield EvaluatedInTrainMode(
            step=evaluation.step or None,
            names=[holder.name] if holder else [],
            layer=evaluation.layer,
            called=evaluation.called,
            scored=evaluation.scored,
            operations=tuple(evaluation.operations),
            ignores_mode=evaluation.ignores_mode,
        )


def _is_trained(model: nn.Module, update: Update) -> bool:
    updated = {id(param) for param in update.optimizer.parameters if param.grad is not None}
    return any(id(param) in updated for _, param in parameters_in(model))


RULES = [WrongModes]
