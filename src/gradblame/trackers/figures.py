"""Measures each module's gradients and updates at some of the steps, for the table and the plots."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.patches import Patches
from gradblame.compat.samples import numbers, some_elements
from gradblame.compat.tensors import distinct, is_readable, quietly
from gradblame.compat.training import rates_of, watch_clipping, watch_scaling
from gradblame.ledger.records import OptimizerRef
from gradblame.ledger.weights import Weight
from gradblame.recorder import events
from gradblame.recorder.watch import Tracker, Watch, on
from gradblame.report.model import LossCurve, ModuleRow, Place, Sample

# Each sampled step comes this much later than the last, so a run of any length has about a hundred.
_SPACING = 1.1
_MOST_SEARCHES, _MOST_CURVES, _MOST_SAMPLED_ROWS = 4, 6, 400


@dataclass(slots=True)
class _Reading:
    """One weight at one step. All but the rate are squared norms."""

    lr: float | None = None
    grad: float | None = None
    update: float | None = None
    size: float | None = None


@dataclass(slots=True)
class _Clipper:
    """One line that clips: the weights that it covers, its calls, and those that changed the gradients."""

    weights: set[Weight] = field(default_factory=set)
    calls: int = 0
    # Kept on the device, so that counting makes the host wait for nothing.
    hits: Any = 0
    shares: dict[int, float] = field(default_factory=dict)


class Figures(Tracker):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._next_step = 1
        self._sampled = 0
        self._readings: dict[Weight, dict[int, _Reading]] = defaultdict(dict)
        self._before: dict[Weight, Tensor] = {}
        self._names: dict[Weight, str] = {}
        self._optimizers: dict[OptimizerRef, str] = {}
        self._frozen: dict[str, int] = {}
        self._searched: set[Weight] = set()
        self._searches = 0
        self._clippers: dict[object, _Clipper] = defaultdict(_Clipper)
        self._losses: dict[Place, dict[int, float]] = {}
        self._unscaled_loss: float | None = None

    def install(self, patches: Patches) -> None:
        watch_clipping(patches, lambda *given: self.guard.call(self._clipping, *given))
        watch_scaling(patches, lambda loss: self.guard.call(self._scaling, loss))

    def room(self) -> int:
        return self._next_step - self.journal.steps - 2

    def _is_sampled(self, step: int) -> bool:
        if step >= self._next_step:
            self._sampled, self._next_step = step, max(step + 1, int(step * _SPACING))
        return step == self._sampled

    def _scaling(self, loss: Any) -> None:
        if self.watch.may_look() and self._is_sampled(self.journal.step):
            with quietly():
                self._unscaled_loss = _value_of(loss)

    @on(events.PassSeen)
    def _before_pass(self, event: events.PassSeen) -> None:
        active = event.active
        if active.record.parent is not None or not self.watch.may_look():
            return
        step, site = self.journal.step, active.record.stack.site
        loss, self._unscaled_loss = self._unscaled_loss, None
        if not (active.record.fills_grad and site and self._is_sampled(step)):
            return
        place = Place(site.file.name, site.line)
        if step not in self._losses.get(place, ()) and (place in self._losses or len(self._losses) < _MOST_CURVES):
            loss = _value_of(active.roots[0]) if loss is None and active.roots else loss
            if loss is not None and math.isfinite(loss):
                self._losses.setdefault(place, {})[step] = loss
            # Weights in no optimizer can be measured only here, with the gradients that earlier passes left.
            pairs = [(leaf, self.watch.accounts.get(leaf)) for leaf in active.fed.values()]
            self._read_by_hand(
                [(leaf, weight) for leaf, weight in pairs if weight and weight.fills and not weight.optimizers], step
            )

    def _read_by_hand(self, pairs: list[tuple[Tensor, Weight]], step: int) -> None:
        self._name(weight for _, weight in pairs)
        self._read(pairs, step, {})
        self._before.update({weight: some_elements(leaf) for leaf, weight in pairs if is_readable(leaf)})

    @on(events.UpdateSeen)
    def _before_update(self, event: events.UpdateSeen) -> None:
        if self.watch.may_look() and self._is_sampled(self.journal.step_for(event.update.optimizer)):
            params = (
                param for param in event.update.optimizer.parameters if param.requires_grad and is_readable(param)
            )
            self._before.update({self.watch.accounts.of(param): some_elements(param) for param in params})

    @on(events.UpdateCounted)
    def _after_update(self, event: events.UpdateCounted) -> None:
        step, optimizer = self.journal.steps, event.update.optimizer.ref()
        if step != self._sampled or optimizer is None or not self.watch.may_look():
            return
        accounts = self.watch.accounts
        groups = [(lr, param) for lr, params in rates_of(optimizer) for param in params if param.requires_grad]
        pairs = [(param, accounts.of(param)) for _, param in groups]
        self._name(weight for _, weight in pairs)
        self._read(pairs, step, {accounts.of(param): lr for lr, param in groups})
        clippers = list(self._clippers.values())
        for clipper in clippers:
            clipper.shares[step] = float(clipper.hits) / clipper.calls

    def _read(self, pairs: list[tuple[Tensor, Weight]], step: int, rates: dict[Weight, float | None]) -> None:
        wanted: list[tuple[_Reading, str, float, Tensor]] = []
        for param, weight in pairs:
            reading = self._readings[weight][step] = _Reading(rates.get(weight))
            grad, before = param.grad, self._before.pop(weight, None)
            if grad is None and weight in rates:
                reading.grad = 0.0
            elif grad is not None and is_readable(grad := grad._values() if grad.is_sparse else grad):
                stored = distinct(grad)
                wanted.append((reading, "grad", grad.numel() / (stored.numel() or 1), _norm(stored)))
            if before is not None and is_readable(param) and before.numel():
                now, scale = some_elements(param), param.numel() / before.numel()
                if (now.shape, now.device) == (before.shape, before.device):
                    wanted += [(reading, "update", scale, _norm(now - before)), (reading, "size", scale, _norm(before))]
        for (reading, name, scale, _), norm in zip(wanted, numbers([each[3] for each in wanted]), strict=True):
            setattr(reading, name, scale * norm * norm)

    def _name(self, weights: Iterable[Weight]) -> None:
        """Look for their names now: by the end of the run the model may be gone."""
        new = set(weights) - self._searched
        if not new or self._searches >= _MOST_SEARCHES:
            return
        watch = self.watch
        holders = watch.names.holders()
        watch.names.was_cut_short = False
        self._names |= watch.names.of_weights(new | watch.ledger.weights, holders)
        self._searched |= new | self._names.keys()
        self._searches += 1
        self._optimizers |= {
            known: watch.names.of_optimizer(known, holders, type(known.ref()).__name__)
            for known in self.journal.optimizers.values()
        }
        frozen = {
            id(each.thing): each.thing
            for each in holders.tensors
            if isinstance(each.thing, torch.nn.Parameter) and not each.thing.requires_grad
        }
        self._frozen |= {name: frozen[key].numel() for key, name in holders.names_by_id(frozen).items()}

    def _clipping(self, tensors: Sequence[Tensor], limit: Any, norm: Tensor | None) -> None:
        if not tensors or not self.watch.may_look() or len(self._clippers) > 100:
            return
        with quietly():
            readable = [tensor for tensor in tensors if is_readable(tensor) and tensor.numel()] if norm is None else []
            if readable:
                norm = torch.stack(
                    [each.to(readable[0].device).float() for each in torch._foreach_norm(readable, math.inf)]
                ).max()
            if norm is None or not is_readable(norm):
                return
            clipper = self._clippers[self.locator.stack(sys._getframe(), whole=False)]
            clipper.calls, clipper.hits = clipper.calls + 1, (norm > limit).long() + clipper.hits
            if not clipper.calls & (clipper.calls - 1):
                given = set(map(id, tensors))
                params = (
                    [param for param in self.journal.trained_parameters().values() if id(param.grad) in given]
                    if readable
                    else tensors
                )
                clipper.weights.update(filter(None, map(self.watch.accounts.get, params)))

    def result(self) -> tuple[list[ModuleRow], list[LossCurve]]:
        members: dict[tuple[str, str | None], list[Weight]] = defaultdict(list)
        for weight in sorted(self._readings, key=lambda weight: weight.key or 0):
            optimizer = self._optimizers.get(weight.optimizers[-1], "optimizer") if weight.optimizers else None
            members[_module_of(self._names.get(weight, "(no name)")), optimizer].append(weight)
        rows = [
            self._row(name, optimizer, weights, place < _MOST_SAMPLED_ROWS)
            for place, ((name, optimizer), weights) in enumerate(members.items())
        ]
        frozen: dict[str, int] = defaultdict(int)
        for name in self._frozen.keys() - {self._names.get(weight) for weight in self._readings}:
            frozen[_module_of(name)] += self._frozen[name]
        rows += [ModuleRow(name, count, frozen=True) for name, count in sorted(frozen.items())]
        return rows, [LossCurve(place, list(values), list(values.values())) for place, values in self._losses.items()]

    def _row(self, name: str, optimizer: str | None, weights: list[Weight], with_samples: bool) -> ModuleRow:
        clippers = [clipper for clipper in self._clippers.values() if not clipper.weights.isdisjoint(weights)]
        samples = []
        for step in sorted({step for weight in weights for step in self._readings[weight]}):
            readings = [self._readings[weight][step] for weight in weights if step in self._readings[weight]]
            grad, update, size = (
                _root_of_sum(getattr(each, key) for each in readings) for key in ("grad", "update", "size")
            )
            ratio = _rounded(update / size) if update is not None and size else None
            clipped = max((clipper.shares[step] for clipper in clippers if step in clipper.shares), default=None)
            rate = max((reading.lr for reading in readings if reading.lr is not None), default=None)
            samples.append(Sample(step, _rounded(rate), _rounded(grad), ratio, _rounded(clipped)))
        return ModuleRow(
            name,
            sum(math.prod(weight.shape) for weight in weights),
            optimizer,
            _typical((sample.lr for sample in samples), with_zeros=True),
            _typical(sample.grad_norm for sample in samples),
            _typical(sample.update_ratio for sample in samples),
            samples[-1].clipped,
            samples=samples if with_samples else [],
        )


def _value_of(loss: Any) -> float | None:
    is_number = isinstance(loss, Tensor) and is_readable(loss) and loss.numel() == 1 and loss.is_floating_point()
    return float(loss.item()) if is_number else None


def _norm(tensor: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(
        tensor.detach(), dtype=torch.float32 if tensor.element_size() == 2 else None
    )
    return norm.float()


def _module_of(name: str) -> str:
    owner, _, last = name.rpartition(".")
    return owner if owner and last.isidentifier() else name


def _root_of_sum(squares: Iterable[float | None]) -> float | None:
    known = [square for square in squares if square is not None]
    return math.sqrt(sum(known)) if known else None


def _rounded(value: float | None) -> float | None:
    """JSON has no NaN, and more digits would only make the report long."""
    return float(f"{value:.4g}") if value is not None and math.isfinite(value) else None


def _typical(values: Iterable[float | None], with_zeros: bool = False) -> float | None:
    """The median, leaving out steps that skipped the module unless all did."""
    known = [value for value in values if value is not None]
    return _rounded(median([value for value in known if value or with_zeros] or known)) if known else None
