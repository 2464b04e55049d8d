"""The loss of the best constant prediction: the label frequencies, or the mean of the targets.

A model that stays at that loss has learned nothing from its inputs. The targets come from what the loss's own node
saved, in a few of the steps, so no tracing is needed.

    guess = watch.get(Guesses).of(watch.get(History).main)
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional as F

from gradblame.compat.modes import is_plain_eager, plain_arithmetic
from gradblame.compat.nodes import Node, producer, readable_saved, saved_setting
from gradblame.compat.operations import RESHAPES
from gradblame.compat.tensors import has_overlaps, is_device_failure, is_readable
from gradblame.graph.errors import outputs_and_targets
from gradblame.graph.terms import terms_of
from gradblame.ledger.records import Number, value_of
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.report.model import Constant
from gradblame.trackers.history import History, Loss

_SAMPLES, _MOST_TARGETS, _FEWEST_ROWS = 24, 4096, 64
# With fewer labels than this for each class among them, their frequencies are mostly chance.
_LABELS_PER_CLASS = 4
# Targets drift if one constant for all of them is so much worse than one for each half.
_DRIFT = 1.1
# The steps that are sampled lie apart by this share of the run so far.
_SPACING = 1 / 16

# By the names of their nodes; the latter with the function, and the name of its setting.
_LABEL_LOSSES = ("NllLoss", "NllLoss2D")
_NUMBER_LOSSES: dict[str, tuple[Callable[..., Tensor], str | None]] = {
    "MseLoss": (F.mse_loss, None),
    "L1Loss": (F.l1_loss, None),
    "SmoothL1Loss": (F.smooth_l1_loss, "beta"),
    "HuberLoss": (F.huber_loss, "delta"),
    "BinaryCrossEntropy": (F.binary_cross_entropy, None),
    "BinaryCrossEntropyWithLogits": (F.binary_cross_entropy_with_logits, None),
}


@dataclass(frozen=True)
class Guess:
    # On the scale of `Loss.values`.
    loss: float
    of: Constant
    # False if the targets drift, as a Q-function's do. The guess then says little of the last steps.
    is_steady: bool = True


@dataclass(frozen=True)
class _Sample:
    """Some rows of one pass: a copy of their targets, and the model's mean loss."""

    step: int
    node: str
    targets: Tensor
    loss: Number
    # The loss of the best constant, for any such targets.
    best: Callable[[Tensor], float | None]
    of: Constant

    def is_like(self, other: _Sample) -> bool:
        return (self.node, self.targets.shape[1:]) == (other.node, other.targets.shape[1:])


class Guesses(Tracker):
    needs = (History,)

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._samples: WeakKeyDictionary[Loss, deque[_Sample]] = WeakKeyDictionary()
        # By step: the program's loss over the mean. It may have been scaled, or summed over rows or micro-batches.
        self._scales: WeakKeyDictionary[Loss, dict[int, float]] = WeakKeyDictionary()
        self._next_steps: WeakKeyDictionary[Loss, int] = WeakKeyDictionary()

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> None:
        record, step = event.active.record, self.journal.step
        if record.loss is None or record.parent is not None or not record.fills_grad or not self.watch.may_look():
            return
        loss = self.watch.get(History).loss_at(record.stack)
        if loss is None or loss.has_several_lines or step < self._next_steps.get(loss, 0):
            return
        self._next_steps[loss] = step + 1 + int(step * _SPACING)
        self._note_scales(loss, 2)
        root = producer(event.active.roots[0])
        terms = terms_of([(root, 0)]) if root is not None else []
        samples = self._samples.setdefault(loss, deque(maxlen=_SAMPLES))
        with plain_arithmetic():
            sample = self._sample(terms[0][0], step) if len(terms) == 1 else None
        if sample is None or (samples and not sample.is_like(samples[-1])):
            samples.clear()
            self._scales.pop(loss, None)
        if sample is not None:
            samples.append(sample)

    def _note_scales(self, loss: Loss, most: int) -> list[float]:
        """Of the last few samples, while the history still has their steps. Returns the latest that are known."""
        scales = self._scales.setdefault(loss, {})
        for sample in list(self._samples.get(loss, ()))[-most:]:
            total, mean = loss.values.at(sample.step), value_of(sample.loss)
            if total and mean and math.isfinite(total / mean):
                scales[sample.step] = total / mean
        return [scales[step] for step in sorted(scales)[-_SAMPLES:]]

    def _sample(self, node: Node, step: int) -> _Sample | None:
        try:
            if (found := _measured(node)) is None:
                return None
            targets, mean, best, of = found
            # The copy has arrived by the time that the mean, which is taken after it, has been read.
            targets = targets.to("cpu", non_blocking=True, copy=True)
            return _Sample(step, node.name(), targets, self.watch.numbers.take(mean), best, of)
        except RuntimeError as error:
            if is_device_failure(error):
                return None
            raise

    def of(self, loss: Loss) -> Guess | None:
        """From the later part of the run. None for an unusual loss, or a sum of several."""
        samples = [sample for sample in list(self._samples.get(loss, ())) if value_of(sample.loss) is not None]
        if loss.has_several_lines or sum(len(sample.targets) for sample in samples) < _FEWEST_ROWS:
            return None
        if not is_plain_eager():
            return None
        with plain_arithmetic():
            targets = torch.cat([sample.targets for sample in samples])
            best, *halves = map(samples[-1].best, (targets, *targets.chunk(2)))
        scales = self._note_scales(loss, _SAMPLES)
        if not best or not math.isfinite(best) or not scales or min(scales) <= 0:
            return None
        return Guess(best * median(scales), samples[-1].of, best < _DRIFT * fmean(half or best for half in halves))


def _measured(node: Node) -> tuple[Tensor, Tensor, Callable[[Tensor], float | None], Constant] | None:
    name = node.name().removesuffix("Backward0")
    if name in _LABEL_LOSSES or name in _NUMBER_LOSSES:
        saved = dict(readable_saved(node))
    else:
        name, saved = outputs_and_targets(node) or (name, {})
    output, targets = saved.get("self"), saved.get("target")
    if output is None or targets is None or "weight" in saved or "pos_weight" in saved:
        return None
    if not (is_readable(output) and is_readable(targets) and targets.numel() and not has_overlaps(targets)):
        return None
    if name in _LABEL_LOSSES:
        ignored = saved_setting(node, "ignore_index")
        if not _gives_log_probabilities(node.next_functions[0][0]):
            return None
        # With another reduction, CUDA has no deterministic kernel for images.
        each = F.nll_loss(output, targets, ignore_index=ignored, reduction="none")
        mean = each.float().sum() / (targets != ignored).sum()
        return _some_rows(targets.reshape(-1)), mean, partial(_entropy, ignored), "label frequencies"
    if output.shape != targets.shape:
        return None
    function, setting = _NUMBER_LOSSES[name]
    function = partial(function, **{setting: saved_setting(node, setting)}) if setting else function
    width = targets.shape[-1] if targets.dim() > 1 else 1
    outputs, rows = (_some_rows(each.reshape(-1, width)).float() for each in (output, targets))
    mean = function(outputs, rows)
    if name.startswith("Binary"):
        return rows, mean, partial(_loss_of_mean, F.binary_cross_entropy), "label frequencies"
    return rows, mean, partial(_loss_of_mean, function), "mean target"


def _gives_log_probabilities(node: Node | None) -> bool:
    while node is not None and node.name() in RESHAPES:
        node = node.next_functions[0][0]
    return node is not None and node.name() in ("LogSoftmaxBackward0", "LogBackward0")


def _some_rows(targets: Tensor) -> Tensor:
    # An odd stride doesn't line up with the length of a sequence or the width of an image.
    return targets[:: targets.numel() // _MOST_TARGETS | 1]


def _entropy(ignored: int, labels: Tensor) -> float | None:
    counts = labels[labels != ignored].unique(return_counts=True)[1].double()
    total = float(counts.sum())
    if total < max(_FEWEST_ROWS, _LABELS_PER_CLASS * len(counts)):
        return None
    # The second term is Miller's correction: frequencies fit their own sample better than they fit new labels.
    return float(torch.special.entr(counts / total).sum()) + (len(counts) - 1) / (2 * total)


def _loss_of_mean(function: Callable[..., Tensor], targets: Tensor) -> float | None:
    if function is F.binary_cross_entropy and not 0 <= targets.min() <= targets.max() <= 1:
        return None
    return float(function(targets.mean(0).expand_as(targets), targets))
