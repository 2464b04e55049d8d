"""Targets that are shifted twice or not at all against a causal model's inputs, and a model that can see them.

inputs, labels = text[:, :-1], text[:, 1:]
model(inputs, labels=labels)    # the model shifts them again
"""

from __future__ import annotations

from collections import Counter, deque
from types import NoneType
from typing import NamedTuple

import torch
from torch import Tensor

from gradblame.compat.hooks import hooks_registered
from gradblame.compat.nodes import next_sequence, output_shape, producer, sequence
from gradblame.compat.operations import OpKind, Ops, canonical
from gradblame.compat.second_pass import gradient_at, is_safe_to_repeat
from gradblame.compat.tensors import ByTensor, base_of, is_readable
from gradblame.graph.walk import Graph
from gradblame.kinds.loss_misuse.alignment import Alignment, alignments
from gradblame.kinds.loss_misuse.calls import LIKELIHOODS, LossCall, loss_call
from gradblame.kinds.loss_misuse.words import WrongShift
from gradblame.kinds.sample_leak.words import SeesItsTarget
from gradblame.recorder import events
from gradblame.recorder.calls import Call
from gradblame.recorder.suspicion import Suspicion
from gradblame.recorder.watch import Found, Tracker, Watch, on
from gradblame.report.model import Severity
from gradblame.source.sites import CallStack

_READERS = frozenset({"embedding", "one_hot"})
# A likelihood that is written by hand: `log_probs.gather(-1, targets[..., None])`.
_PICKERS = frozenset({"gather", "take_along_dim"})
_STEPS = 3
_LEFT_OUT = -100
_MOST_INPUTS, _MOST_TOKENS, _MOST_SHIFTS = 8, 1 << 20, 3
# For one line: in how many calls the extra pass is tried, and for how many alignments in each.
_MOST_PROBES, _MOST_WAYS = 8, 2
# Below this share of the largest, a gradient may be the rounding of a causal convolution by FFT.
_FAINT = 1e-5
_WHOLE_TEXT = Ops("exp cudnn_rnn mkldnn_rnn_layer native_batch_norm cudnn_batch_norm")


class _Inputs(NamedTuple):
    # A copy of the token ids, with two axes, and the shape that they had.
    tokens: Tensor
    shape: tuple[int, ...]
    stack: CallStack
    # The sequence number of the embedding's node, or of the next node if the embedding is frozen.
    sequence: int
    has_graph: bool
    hooks: int
    delays: tuple[CallStack, ...]


class WrongShifts(Tracker):
    """A suspect line gets one extra backward pass, which shows what inputs one prediction depends on."""

    kinds = frozenset({OpKind.COMPUTE, OpKind.MOVE, OpKind.VIEW, OpKind.HOOK})

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._inputs: deque[_Inputs] = deque(maxlen=_MOST_INPUTS)
        # For tensors of indices: the lines that dropped their first position, and those that dropped their last.
        self._shifts: ByTensor[tuple[CallStack, ...]] = ByTensor()
        self._delays: ByTensor[tuple[CallStack, ...]] = ByTensor()
        self._retained_at = -1
        # For `labels[mask]`: all of the labels, with `_LEFT_OUT` where the mask is False.
        self._unmasked: ByTensor[Tensor] = ByTensor()
        # The offsets of all losses in these traced steps.
        self._offsets: set[int] = set()
        # The lines whose offset was wrong since the last update.
        self._suspects: dict[CallStack, WrongShift] = {}
        self._leaks: list[SeesItsTarget] = []
        self._probes: Counter[CallStack] = Counter()
        self._confirmed: set[CallStack] = set()
        self._settled: set[CallStack] = set()
        self._suspicion: Suspicion[WrongShift] = Suspicion(watch)

    def after(self, call: Call) -> None:
        name = call.operation.name
        if call.operation.kind is OpKind.HOOK:
            self._retained_at = next_sequence()
        elif not call.outputs or not call.inputs or self.watch.active:
            return
        elif name in _READERS:
            self._note_inputs(call)
        elif call.outputs[0].dtype is torch.long:
            if call.operation.kind is not OpKind.COMPUTE or name == "__setitem__":
                self._follow(call, self._shifts, _drops_first(call))
                self._follow(call, self._delays, any(part.stop == -1 for part in _slices(call)))
            if name in ("__getitem__", "masked_select") and self._inputs and _is_masking(call):
                self._unmasked.set(call.outputs[0], call.inputs[0].masked_fill(~call.inputs[1], _LEFT_OUT))
        elif self._inputs and (name in LIKELIHOODS or name in _PICKERS) and (loss := loss_call(call)):
            stack = self.locator.stack(call.frame)
            class_axis = _class_axis(name, loss)
            if stack not in self._settled and class_axis is not None:
                self._look(stack, loss, class_axis)

    def _note_inputs(self, call: Call) -> None:
        tokens = next((each for each in call.inputs if not each.is_floating_point()), None)
        if tokens is not None and tokens.dim() in (1, 2) and 1 < tokens.numel() <= _MOST_TOKENS and is_readable(tokens):
            node, stack = producer(call.outputs[0]), self.locator.stack(call.frame)
            number = next_sequence() if node is None else sequence(node)
            copy, shape, delays = torch.atleast_2d(tokens).clone(), tuple(tokens.shape), self._delays.get(tokens) or ()
            self._inputs.append(_Inputs(copy, shape, stack, number, bool(node), hooks_registered(), delays))

    def _follow(self, call: Call, known: ByTensor[tuple[CallStack, ...]], is_another: bool) -> None:
        lines = max((known.get(tensor) or () for tensor in call.inputs), key=len)
        if is_another:
            lines = (*lines, self.locator.stack(call.frame))[-_MOST_SHIFTS:]
        if lines:
            for output in call.outputs:
                known.set(output, lines)

    def _look(self, stack: CallStack, loss: LossCall, class_axis: int) -> None:
        unmasked = self._unmasked.get(loss.targets)
        targets, ignored = (loss.targets, loss.ignore_index) if unmasked is None else (unmasked, _LEFT_OUT)
        found = [(each, way) for each in self._inputs for way in alignments(each.tokens, targets, ignored)]
        if unmasked is not None:
            kept = unmasked.flatten() != _LEFT_OUT
            found = [(each, way._replace(target=int(kept[: way.target].sum()))) for each, way in found]
        offsets = {way.offset for _, way in found}
        self._offsets |= offsets
        if offsets == {1} and self.watch.options.level == "deep":
            self._look_for_leak(stack, found, loss, class_axis)
        if offsets not in ({0}, {2}):
            self._settled.add(stack)
            return
        (offset,) = offsets
        # With fewer targets than inputs, the program may also have dropped the first predictions.
        if stack not in self._confirmed and not (offset and found[-1][1].is_whole):
            self._probes[stack] += 1
            # Unshifted targets match with either axis as time, so each is tried.
            seen = [(way, self._positions_seen(each, way, loss, class_axis)) for each, way in found[-_MOST_WAYS:]]
            if not any(_is_causal(way, positions) for way, positions in seen):
                if any(positions for _, positions in seen) or self._probes[stack] >= _MOST_PROBES:
                    self._settled.add(stack)
                return
        self._confirmed.add(stack)
        inputs, shifts = found[-1][0], self._shifts.get(loss.targets) or ()
        # A decoder's inputs may be shifted to the right instead: `torch.cat([start, labels[:, :-1]], 1)`.
        is_delayed = not shifts and len(inputs.delays) > 1
        shifts = inputs.delays if is_delayed else shifts
        # Without any shift by one, as in `targets = text[:, 2:]`, the model may predict two steps ahead on purpose.
        severity: Severity = "warning" if shifts or not offset else "note"
        cause = WrongShift(stack, inputs.stack, offset, shifts, is_delayed, step=self.journal.step, severity=severity)
        self._suspects[stack] = cause

    def _look_for_leak(
        self, stack: CallStack, found: list[tuple[_Inputs, Alignment]], loss: LossCall, class_axis: int
    ) -> None:
        """The shift is right, so the next input is the target. If a decoder's inputs hide it, an encoder may see it."""
        if len(found) > _MOST_WAYS:
            return
        seen = (way.position + 1 in self._positions_seen(each, way, loss, class_axis, _FAINT) for each, way in found)
        if all(seen):
            names = [node.name() for node in Graph([producer(loss.scores)]).nodes]
            # Some let the whole text in on purpose: a recurrent autoencoder, a VAE, a convolution with BatchNorm.
            attends = any("Attention" in name or canonical(name) in ("softmax", "safesoftmax") for name in names)
            severity: Severity = "warning" if attends and not any(name in _WHOLE_TEXT for name in names) else "note"
            inputs, way = found[-1]
            self._leaks.append(
                SeesItsTarget(stack, inputs.stack, way.position, step=self.journal.step, severity=severity)
            )

    def _positions_seen(
        self, inputs: _Inputs, way: Alignment, loss: LossCall, class_axis: int, least: float = 0.0
    ) -> list[int]:
        """The positions of the inputs that one prediction depends on. Empty if that can't be measured."""
        has_hooks = inputs.hooks != hooks_registered() or self._retained_at >= inputs.sequence
        # After a frozen embedding, the model may shift its inputs itself, where no gradient shows it.
        if has_hooks or not (inputs.has_graph or way.offset) or (last := producer(loss.scores)) is None:
            return []
        graph = Graph([last])
        later = (node for node in graph.nodes if graph.inputs[node] and sequence(node) >= inputs.sequence)
        first = min((n for n in later if (output_shape(n, 0) or ())[:-1] == inputs.shape), key=sequence, default=None)
        if first is None or not all(map(is_safe_to_repeat, graph.downstream([first]))):
            return []
        scores = loss.scores.detach().movedim(class_axis, -1)
        picked = scores.new_zeros(scores.shape)
        picked.view(-1, scores.shape[-1])[way.target, loss.targets.flatten()[way.target]] = 1
        with self.watch.muted():
            self.watch.stamping.enter_pass(list)
            try:
                gradient = gradient_at(first, loss.scores, picked.movedim(-1, class_axis))
            finally:
                self.watch.stamping.leave_pass()
        if gradient is None or not is_readable(gradient):
            return []
        sizes = torch.atleast_2d(gradient.abs().amax(-1)).amax(1 - way.axis)
        is_seen = sizes > least * sizes.max()
        return [position for position, flag in enumerate(is_seen.tolist()) if flag]

    @on(events.PassMarked)
    def _pass_marked(self, event: events.PassMarked) -> Found:
        self._inputs.clear()
        if self.journal.passes_make_steps:
            yield from self._judge(event)

    @on(events.UpdateStarting)
    def _judge(self, event: object) -> Found:
        leaks, self._leaks = self._leaks, []
        yield from leaks
        suspects, self._suspects = self._suspects, {}
        for stack, cause in suspects.items():
            self._suspicion.held.setdefault(stack, cause)
            # Several offsets are several heads, which predict the next tokens.
            if len(self._offsets) > 1:
                self._settled.add(stack)
            elif stack not in self._settled and self._suspicion.sighted(stack, _STEPS, occasion=cause.step):
                self._settled.add(stack)
                yield self._suspicion.held.pop(stack)

    @on(events.TracingStopped)
    def _forget(self, event: events.TracingStopped) -> None:
        self._inputs.clear()
        self._shifts.entries.clear()
        self._delays.entries.clear()
        self._unmasked.entries.clear()
        self._suspects, self._offsets = {}, set()


def _is_causal(way: Alignment, seen: list[int]) -> bool:
    """An autoencoder's prediction depends on all positions, or only on its own. Its targets need no shift."""
    return bool(seen) and seen[-1] == way.position and (way.offset > 0 or len(seen) > 1)


def _class_axis(name: str, loss: LossCall) -> int | None:
    """The axis of the scores from which each target picks. None if the call is not the likelihood of class indices."""
    if loss.targets.is_floating_point() or loss.scores.dim() < 2:
        return None
    if name in LIKELIHOODS:
        return 1
    source = producer(base_of(loss.scores))
    is_likelihood = source is not None and canonical(source.name()) == "logsoftmax"
    return -1 if is_likelihood and loss.targets.shape == (*loss.scores.shape[:-1], 1) else None


def _is_masking(call: Call) -> bool:
    if len(call.inputs) != 2 or not all(map(is_readable, call.inputs)):
        return False
    labels, mask = call.inputs
    return mask.dtype is torch.bool and (mask.shape, mask.device) == (labels.shape, labels.device)


def _drops_first(call: Call) -> bool:
    """Whether the call is `labels[:, 1:]` or `labels.roll(-1, 1)`."""
    if call.operation.name == "roll":
        amount = call.kwargs.get("shifts", call.args[1] if len(call.args) > 1 else None)
        return type(amount) is int and amount == -1
    return any(part.start == 1 for part in _slices(call))


def _slices(call: Call) -> list[slice]:
    """The slices in `x[:, 1:]`, unless their bounds are tensors."""
    if call.operation.name != "__getitem__":
        return []
    parts = call.args[1] if type(call.args[1]) is tuple else (call.args[1],)
    return [part for part in parts if type(part) is slice and {type(part.start), type(part.stop)} <= {int, NoneType}]
