"""wrong-mode: training goes on in eval mode, or an evaluation runs in train mode."""

from __future__ import annotations

import sys
from dataclasses import replace
from weakref import WeakKeyDictionary

from torch import nn

from gradblame.compat.modules import drops_out, is_training, keeps_statistics, layers_with_modes
from gradblame.compat.objects import parameters_in
from gradblame.kinds.wrong_mode.evidence import EvalCall, Evaluation, EvaluationEnded, Modes
from gradblame.kinds.wrong_mode.words import EvaluatedInTrainMode, TrainedInEvalMode
from gradblame.ledger.records import OptimizerRef, Update
from gradblame.recorder import events
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.source.sites import CallStack, frames_from

# A few steps in eval mode do no lasting harm, unless they come again after each evaluation.
_STEPS_IN_EVAL_MODE, _REPEATED_STEPS = 20, 3
_STEPS_BETWEEN_EVALUATIONS = 4


class WrongModes(Tracker):
    needs = (Modes,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._modes = watch.get(Modes)
        self._judged: set[CallStack] = set()
        # For each line: its first `eval()` after which the interrupted loop went on training in eval mode.
        self._first_calls: dict[CallStack, EvalCall] = {}
        self._first_updates: WeakKeyDictionary[OptimizerRef, tuple[int, CallStack]] = WeakKeyDictionary()
        self._suspicion: Suspicion[EvaluatedInTrainMode] = Suspicion(watch)

    def room(self) -> int:
        """The next `train()` may come soon, so the first updates after an evaluation must be seen."""
        calls = (call for call in self._modes.eval_calls.values() if call.stack in self._modes.before_evaluations)
        return 0 if any(self.journal.steps - call.step <= _REPEATED_STEPS for call in calls) else super().room()

    @on(events.UpdateCounted)
    def _updated(self, event: events.UpdateCounted) -> Found:
        self._first_updates.setdefault(event.update.optimizer, (event.update.update_count, event.update.stack))
        for call in list(self._modes.eval_calls.values()):
            model, steps = call.model(), self.journal.steps - call.step
            is_long = steps >= _STEPS_IN_EVAL_MODE
            is_due = is_long or (steps == _REPEATED_STEPS and self._interrupts(call, event.update))
            if model is None or call.stack in self._judged or not is_due:
                continue
            if is_training(model) or not self.watch.may_look() or not _is_trained(model, event.update):
                continue
            if is_long or self._first_calls.setdefault(call.stack, call) is not call:
                self._judged.add(call.stack)
                yield from self._trained_in_eval_mode(model, call, event.update)

    def _interrupts(self, call: EvalCall, update: Update) -> bool:
        """Whether it was for an evaluation amid this same loop, and not for a test-time adaptation with its own."""
        update_count, first = self._first_updates[update.optimizer]
        # An untraced update's own stack leaves out the callers.
        is_same_loop = update_count < call.update_count and first.is_same_call(self.locator.stack(sys._getframe()))
        return is_same_loop and call.stack in self._modes.before_evaluations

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
            severity="warning" if self._is_accident(model, call) else "note",
            names=[holder.name],
            switched=call.stack,
            update=update.stack,
            steps=self.journal.steps - call.step,
            has_dropout=has_dropout,
            has_norms=has_norms,
            earlier_step=first.step if (first := self._first_calls.get(call.stack, call)) is not call else None,
        )

    def _is_accident(self, model: nn.Module, call: EvalCall) -> bool:
        """Eval mode was set for an evaluation, or by the user's function that built the model and returned it."""
        if call.stack in self._modes.before_evaluations:
            return True
        weight = self.watch.accounts.get(parameters_in(model)[0][1])
        if call.stack.site is None or call.stack.library or weight is None or weight.made is None:
            return False
        function = call.stack.site.code
        is_running = any(frame.f_code is function for frame in frames_from(sys._getframe()))
        return not is_running and function.co_name != "__init__" and any(s.code is function for s in weight.made.calls)

    @on(EvaluationEnded)
    def _evaluation_ended(self, event: EvaluationEnded) -> Found:
        evaluation, suspicion = event.evaluation, self._suspicion
        # A GAN's samples are usually drawn in train mode.
        end = evaluation.scored or (evaluation.handed_out if len(self.journal.optimizers) <= 1 else None)
        if evaluation.is_intended or end is None or evaluation.layer in self._judged:
            return
        earlier = suspicion.held.pop(evaluation.layer, None)
        cause = earlier or self._evaluated_in_train_mode(evaluation, end)
        if evaluation.scored is None and earlier is None:
            return suspicion.hold(evaluation.layer, cause)
        self._judged.add(evaluation.layer)
        # Results that leave PyTorch at every step may come back into the training, as an agent's actions do.
        if evaluation.scored or evaluation.step > (cause.step or 0) + _STEPS_BETWEEN_EVALUATIONS:
            yield cause

    def _evaluated_in_train_mode(self, evaluation: Evaluation, end: CallStack) -> EvaluatedInTrainMode:
        model = evaluation.model and evaluation.model()
        holder = None if model is None else self.watch.names.holders().of(model)
        return EvaluatedInTrainMode(
            step=evaluation.step or None,
            names=[holder.name] if holder else [],
            layer=evaluation.layer,
            called=evaluation.called,
            scored=end,
            operations=tuple(evaluation.operations),
            ignores_mode=evaluation.ignores_mode,
        )

    @on(events.RunEnded)
    def _run_ended(self, event: events.RunEnded) -> Found:
        """Predictions that left PyTorch only once may be no evaluation."""
        return [replace(cause, severity="note") for cause in self._suspicion.standing()]


def _is_trained(model: nn.Module, update: Update) -> bool:
    updated = {id(param) for param in update.optimizer.parameters if param.grad is not None}
    return any(id(param) in updated for _, param in parameters_in(model))


RULES = [WrongModes]
