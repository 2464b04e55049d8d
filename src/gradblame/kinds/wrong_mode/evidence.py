"""Where each model was put in eval mode, and what the first few evaluations at each line computed."""

from __future__ import annotations

import math
import sys
import weakref
from dataclasses import dataclass, field
from types import FrameType

import torch
from torch import Tensor, nn

from gradblame.compat.interception import in_function_forward
from gradblame.compat.modules import is_training, watch_modes, watch_no_grad
from gradblame.compat.nodes import producer, sequence
from gradblame.compat.objects import is_module, modules_in, parameters_in
from gradblame.compat.operations import MOVES, PRODUCTS, OpKind, Ops, canonical
from gradblame.compat.patches import Patches
from gradblame.compat.samples import checksum
from gradblame.compat.tensors import ByMemory, is_readable
from gradblame.names.holders import variables_of
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.source.sites import CallStack, frames_from
from gradblame.trackers.extra_tracing import ExtraTracing, StretchEnded

# Each `with torch.no_grad():` is traced in this many different steps.
_LOOKS = 2
_MOST_LINES, _MOST_MODELS, _MOST_INPUTS = 1000, 64, 8
_DROPOUTS = Ops("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout")
# With the targets as an operand, they turn a prediction into an error.
_COMPARISONS = Ops(
    "cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy ctc_loss "
    "binary_cross_entropy_with_logits poisson_nll_loss gaussian_nll_loss eq __eq__ ne __ne__ sub"
)
# Over several predictions they sum up draws. Over the errors of samples they choose some to train on.
_OVER_DRAWS = Ops("mean std var std_mean var_mean quantile")
_CHOICES = Ops("topk sort argsort multinomial")


@dataclass(eq=False)
class EvalCall:
    model: weakref.ref[nn.Module]
    stack: CallStack
    step: int
    update_count: int


@dataclass(eq=False)
class Evaluation:
    """Calls under `no_grad`, between two passes, in which dropout or BatchNorm worked as in training."""

    step: int
    # The first such call, and the outermost module around it.
    layer: CallStack
    model: weakref.ref[nn.Module] | None
    # The call of that module.
    called: CallStack
    # Whether a module around the first call is in eval mode.
    ignores_mode: bool = False
    operations: dict[str, None] = field(default_factory=dict)
    # Where its results were compared with targets and reduced to one number.
    scored: CallStack | None = None
    # Where they were handed to NumPy or Python, which may compute a score.
    handed_out: CallStack | None = None
    # Its results went into a graph, as a teacher's do. Or it samples on purpose, as Monte Carlo dropout does.
    is_intended: bool = False
    # Checksums of what went into that first call each time.
    inputs: list[int] = field(default_factory=list)


@dataclass
class EvaluationEnded:
    """An event."""

    evaluation: Evaluation


class Modes(Tracker):
    needs = (ExtraTracing,)
    kinds = frozenset({OpKind.COMPUTE, OpKind.MOVE, OpKind.ESCAPE})

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        watch.get(ExtraTracing).observers.append(self)
        # By the id of each model that is in eval mode: the last `eval()` before it was next trained.
        self.eval_calls: dict[int, EvalCall] = {}
        # The calls of `eval()` after which the model was seen to run under `no_grad`, and with `F.dropout` off.
        self.before_evaluations: set[CallStack] = set()
        self.before_idle_dropout: set[CallStack] = set()
        # The calls of `eval()` since the last update, each with the ids of its model's weights once they are needed.
        self._recent: dict[EvalCall, set[int]] = {}
        # For each `eval()`: the first node that its model made afterwards.
        self._first_nodes: dict[CallStack, int] = {}
        self._traced_calls: set[CallStack] = set()
        self._looks: dict[tuple[int, ...], list[int]] = {}
        self._evaluation: Evaluation | None = None
        # The tensors that were computed from its results, and whether each has met the targets.
        self._results: ByMemory[bool] = ByMemory()
        # Random masks that were drawn under `no_grad`, and their products: the share that each keeps.
        self._masks: ByMemory[float] = ByMemory()

    def install(self, patches: Patches) -> None:
        watch_modes(patches, lambda model: self.guard.call(self._switched, model))
        watch_no_grad(patches, lambda frame: self.guard.call(self._entering, frame))

    def _switched(self, model: nn.Module) -> None:
        if is_training(model):
            self.eval_calls.pop(id(model), None)
            return
        self.watch.catch_up()
        journal, known = self.journal, self.eval_calls.get(id(model))
        if known is None or known.model() is not model or known.update_count == journal.update_count:
            stack = self.locator.stack(sys._getframe())
            call = self.eval_calls[id(model)] = EvalCall(weakref.ref(model), stack, journal.steps, journal.update_count)
            self._recent = {each: ids for each, ids in self._recent.items() if self._is_recent(each)} | {call: set()}
            if stack not in self._traced_calls and len(self._traced_calls) < _MOST_MODELS:
                self._traced_calls.add(stack)
                self.watch.get(ExtraTracing).start()
        if len(self.eval_calls) > _MOST_MODELS:
            del self.eval_calls[next(iter(self.eval_calls))]

    def _is_recent(self, call: EvalCall) -> bool:
        return call.update_count == self.journal.update_count and self.eval_calls.get(id(call.model())) is call

    def _entering(self, frame: FrameType) -> None:
        caller = frame.f_back or frame
        key = id(frame.f_code), frame.f_lasti, id(caller.f_code), caller.f_lasti
        looks = self._looks.get(key)
        if looks is None and len(self._looks) < _MOST_LINES:
            # With `@torch.no_grad()` the frame is the decorator's.
            code = getattr(variables_of(frame).get("func"), "__code__", frame.f_code)
            is_shown = self.locator.is_program(frame.f_code) or self.locator.is_program(code)
            looks = self._looks[key] = [] if is_shown else [0] * _LOOKS
        if looks is not None and len(looks) < _LOOKS:
            self.watch.catch_up()
            if self.journal.steps not in looks and self.watch.get(ExtraTracing).start():
                looks.append(self.journal.steps)

    def after(self, call: Call) -> None:
        if not call.outputs:
            return self._escaping(call)
        if self._results.entries:
            self._follow(call)
        if self.watch.active or in_function_forward():
            return
        name = call.operation.name
        if name in PRODUCTS:
            self._note_weights(call)
        elif name in _DROPOUTS and call.kwargs.get("p") and not call.kwargs.get("training"):
            self.before_idle_dropout.update(each.stack for each in self._recent if self._is_recent(each))
        elif not torch.is_grad_enabled() and (_works_as_in_training(call) or self._ends_dropout_by_hand(call)):
            self._note_layer(call)

    def _ends_dropout_by_hand(self, call: Call) -> bool:
        """As in `x * mask.bernoulli_(keep) / keep`. Other random masks, as in masked modelling, are not scaled up."""
        name, number = canonical(call.operation.name), call.args[-1] if call.args else None
        if name == "bernoulli" and type(number) is float and 0 < number < 1:
            self._masks.set(call.outputs[0], number)
        elif self._masks.entries and (keep := next(filter(None, map(self._masks.get, call.inputs)), None)):
            if name == "mul":
                self._masks.set(call.outputs[0], keep)
            return name == "div" and type(number) is float and math.isclose(number, keep)
        return False

    def _escaping(self, call: Call) -> None:
        evaluation = self._evaluation
        if evaluation and any(each.numel() > 1 and self._results.get(each) is False for each in call.inputs):
            evaluation.handed_out = evaluation.handed_out or self.locator.stack(call.frame)

    def _note_weights(self, call: Call) -> None:
        for switch, ids in self._recent.items():
            model = switch.model()
            if model is not None and switch.stack not in self.before_evaluations and self._is_recent(switch):
                if not ids:
                    ids.update(id(param) for _, param in parameters_in(model))
                if ids.isdisjoint(map(id, call.inputs)):
                    continue
                if not torch.is_grad_enabled():
                    self.before_evaluations.add(switch.stack)
                elif (node := producer(call.outputs[0])) is not None:
                    self._first_nodes.setdefault(switch.stack, sequence(node))

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> None:
        """An evaluation with no `no_grad` makes a graph that the next pass doesn't use."""
        first_nodes, self._first_nodes = self._first_nodes, {}
        if first_nodes and self.watch.may_look():
            used = set(map(sequence, event.active.graph.nodes))
            self.before_evaluations.update(stack for stack, node in first_nodes.items() if node not in used)

    def _note_layer(self, call: Call) -> None:
        stack, evaluation = self.locator.stack(call.frame), self._evaluation
        if evaluation is None:
            evaluation = self._evaluation = self._begin(call, stack)
        evaluation.operations[call.operation.name] = None
        is_first = stack is evaluation.layer and self._results.get(call.inputs[0]) is None
        if is_first and len(evaluation.inputs) < _MOST_INPUTS and is_readable(call.inputs[0]):
            evaluation.inputs.append(int(checksum(call.inputs[0])))
            evaluation.is_intended |= evaluation.inputs.count(evaluation.inputs[-1]) > 2
        self._results.set(call.outputs[0], False)

    def _begin(self, call: Call, stack: CallStack) -> Evaluation:
        frames = [frame for frame in frames_from(call.frame) if frame.f_code.co_name == "forward"]
        running = [(frame, module) for frame in frames if is_module(module := _first_argument(frame))]
        if not running:
            return Evaluation(self.journal.steps, stack, None, stack, is_intended=True)
        (frame, model), layer = running[-1], running[0][1]
        resting = next((module for _, module in running if not is_training(module)), None)
        # `eval()` reaches every registered layer, so this one was switched on again afterwards.
        is_switched_on = resting is not None and is_training(layer) and _holds(resting, layer)
        called, step = self.locator.stack(frame.f_back), self.journal.steps
        return Evaluation(step, stack, weakref.ref(model), called, resting is not None, is_intended=is_switched_on)

    def _follow(self, call: Call) -> None:
        states = [self._results.get(each) for each in call.inputs]
        evaluation, name, output = self._evaluation, call.operation.name, call.outputs[0]
        if evaluation is None or all(state is None for state in states):
            return
        others = [each for each, state in zip(call.inputs, states, strict=True) if state is None]
        has_met = any(states) or (name in _COMPARISONS and any(map(_may_be_targets, others)))
        evaluation.is_intended |= output.requires_grad or (has_met and name in _CHOICES)
        if name in _OVER_DRAWS and not has_met and output.numel() > 1:
            evaluation.is_intended |= evaluation.called.site not in self.locator.stack(call.frame).calls
        # One element that is picked out, as in `rewards[last] += bonus`, is no score.
        is_reduced = name in _COMPARISONS or (name not in MOVES and any(each.numel() > 1 for each in call.inputs))
        if has_met and output.numel() == 1 and is_reduced and evaluation.scored is None:
            evaluation.scored = self.locator.stack(call.frame)
        for each in call.outputs:
            self._results.set(each, has_met)

    @on(events.PassSeen)
    @on(events.TracingStopped)
    @on(StretchEnded)
    @on(events.WatchStopped)
    def _end(self, event: object) -> None:
        evaluation, self._evaluation = self._evaluation, None
        self._results.entries.clear()
        if evaluation is not None:
            self.watch.announce(EvaluationEnded(evaluation))


def _works_as_in_training(call: Call) -> bool:
    name, given = canonical(call.operation.name), call.kwargs
    if name == "batchnorm":
        # With no running statistics, it works the same in both modes.
        return bool(given.get("training")) and call.args[1] is not None and _reads_the_mode(call.frame)
    if name == "scaleddotproductattention":
        return bool(given.get("dropout_p") or any(call.args[4:5]))
    return name in _DROPOUTS and bool(given.get("training") and given.get("p"))


def _reads_the_mode(frame: FrameType) -> bool:
    """Whether `eval()` could change the call. `F.batch_norm` takes a batch's statistics only if it is asked to."""
    frames = list(frames_from(frame))
    outermost = max((at for at, each in enumerate(frames) if each.f_code.co_name == "forward"), default=0)
    return any("training" in each.f_code.co_names for each in frames[: outermost + 1])


def _first_argument(frame: FrameType) -> object:
    return variables_of(frame).get(frame.f_code.co_varnames[0]) if frame.f_code.co_argcount else None


def _may_be_targets(tensor: Tensor) -> bool:
    return tensor.numel() > 1 and not tensor.requires_grad


def _holds(model: nn.Module, layer: nn.Module) -> bool:
    return any(module is layer for _, module in modules_in(model))
