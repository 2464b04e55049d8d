"""Shows that no sample's output depends on another sample, and no position's on a later one.

A slot is one sample, or one position. Some slots of the inputs are changed, and the other slots of the outputs must
stay as they were. That needs no gradient, so it works for integer inputs, and sees a leak through a detached value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from gradblame.report.check import Axis, AxisOutcome, AxisRow
from gradblame.source.sites import CallStack, Locator
from gradblame.verify.causes import SampleLeak
from gradblame.verify.mixing import Trail, changed, is_clean
from gradblame.verify.subject import Subject
from gradblame.verify.tensors import noise_like, tensors_in

# A sequence is split into past and future at no more than this many positions.
_MOST_CUTS = 64
# An additive attention mask holds numbers below this.
_MASKED = -1e4


class Independence:
    def __init__(self, subject: Subject, axis: Axis, dim: int, locator: Locator) -> None:
        self._subject, self._axis, self._dim, self._locator = subject, axis, dim, locator
        self._first = Trail(subject, locator)
        self._outputs = self._run({}, self._first)
        keyword = "batch_dim" if axis == "batch" else "causal_dim"
        given = [(name, tensor) for name, tensor in subject.inputs if self._size(tensor)]
        sizes = [self._size(output) for output in self._outputs if self._size(output)]
        self._count = next((size for size in sizes if any(self._size(each) == size for _, each in given)), 0)
        if self._count < 2:
            raise ValueError(
                f"{keyword}={dim} must be an axis of one size, at least 2, in an input and an output; the inputs have "
                f"shapes {[list(each.shape) for _, each in subject.inputs]} and the outputs "
                f"{[list(each.shape) for each in self._outputs[:5]]}"
            )
        along = [(name, tensor) for name, tensor in given if self._size(tensor) == self._count]
        # Masks stay as they are: one with a row that hides everything makes attention see every position.
        self._inputs = [pair for pair in along if not _is_mask(pair[1])] or along[:1]

    def _size(self, tensor: Tensor) -> int:
        return tensor.shape[self._dim] if -tensor.dim() <= self._dim < tensor.dim() else 0

    def _run(self, stand_ins: dict[int, Tensor], trail: Trail) -> list[Tensor]:
        return [tensor.detach() for _, tensor in tensors_in(self._subject.output(stand_ins, trail))]

    def _changing(self, inputs: list[tuple[str, Tensor]], slots: Tensor) -> dict[int, Tensor]:
        stand_ins = {}
        for _, tensor in inputs:
            values = self._subject.widened(tensor)
            where = slots.to(values.device).view(-1, *[1] * (values.dim() - 1 - self._dim % values.dim()))
            stand_ins[id(tensor)] = torch.where(where, _others(values), values).requires_grad_(tensor.requires_grad)
        return stand_ins

    def _slots(self) -> Iterator[Tensor]:
        """Which slots to change in each run. Together the runs test every pair that must be independent."""
        places = torch.arange(self._count, device="cpu")
        if self._axis == "batch":
            for bit in range((self._count - 1).bit_length()):
                yield from ((places >> bit) % 2 == side for side in (1, 0))
        else:
            spread = torch.linspace(1, self._count - 1, min(self._count - 1, _MOST_CUTS), device="cpu").round()
            # The middle first, since a split there tests the most pairs.
            yield from (places >= cut for cut in sorted(spread.tolist(), key=lambda cut: abs(2 * cut - self._count)))

    def _leaking(self, outputs: list[Tensor], slots: Tensor) -> list[Tensor]:
        if [each.shape for each in outputs] != [each.shape for each in self._outputs]:
            raise ValueError("the outputs' shapes depend on the inputs' values")
        pairs = [
            (now, then) for now, then in zip(outputs, self._outputs, strict=True) if self._size(now) == self._count
        ]
        # A later output, such as a cache or a final state, may have the axis elsewhere and this size by chance.
        return [
            now
            for place, (now, then) in enumerate(pairs)
            if not is_clean(changed(now, then), slots, None if place else self._dim)
        ]

    def check(self, is_silenced: Callable[[CallStack], bool]) -> tuple[AxisRow, SampleLeak | None]:
        if not all(each.isfinite().any() for each in self._outputs[:1]):
            return self._row("undecided", "the output is NaN or infinite"), None
        nothing = torch.zeros(self._count, dtype=torch.bool, device="cpu")
        if self._leaking(self._run({}, self._first.again()), nothing):
            return self._row("undecided", "the same input gives another output each time"), None
        try:
            return self._search(is_silenced)
        except Exception as error:
            # Not every input may take other values: sorted lengths, for one.
            if len(self._inputs) == 1:
                return self._row("undecided", f"with other values, the model raises {type(error).__name__}"), None
            del self._inputs[-1]
            return self.check(is_silenced)

    def _search(self, is_silenced: Callable[[CallStack], bool]) -> tuple[AxisRow, SampleLeak | None]:
        for slots in self._slots():
            while self._leaking(self._run(self._changing(self._inputs, slots), self._first.again()), slots):
                leak = self._locate(slots)
                if leak.stack is None or leak.stack in self._first.held or not is_silenced(leak.stack):
                    return self._row("leaks", leak.module or ""), leak
                self._first.held.add(leak.stack)
        meant = ["BatchNorm's statistics"] * bool(self._first.statistics) + ["what is intended"] * bool(
            self._first.held
        )
        return self._row("independent", f"apart from {' and '.join(meant)}" if meant else ""), None

    def _locate(self, slots: Tensor) -> SampleLeak:
        """Finds the operation that mixes the slots, by changing one input at a time until one leaks."""
        for inputs in (*([pair] for pair in self._inputs), self._inputs):
            trail = self._first.again(slots)
            if leaking := self._leaking(self._run(self._changing(inputs, slots), trail), slots):
                break
        leak = SampleLeak(kind="sample-leak", step=None, axis=self._axis, inputs=[name for name, _ in inputs])
        mixer = trail.first_mixer(leaking[0]) if leaking else None
        return replace(leak, stack=mixer.stack, operation=mixer.name, module=mixer.module) if mixer else leak

    def _row(self, outcome: AxisOutcome, remark: str) -> AxisRow:
        return AxisRow(self._axis, self._dim, outcome, [name for name, _ in self._inputs], remark)


def _is_mask(tensor: Tensor) -> bool:
    if tensor.is_complex():
        return False
    values = tensor.detach().cpu().double()
    return bool(((values == 0) | (values == 1) | (values <= _MASKED)).all())


def _others(values: Tensor) -> Tensor:
    """Replaces each element with another value from the same tensor, so that token ids and labels stay valid."""
    if values.is_complex():
        return values + noise_like(values, 0)
    known, places = values.unique(return_inverse=True)
    if len(known) == 1:
        return values + noise_like(values, 0).abs() if values.is_floating_point() else (values == 0).to(values.dtype)
    # A random step, as a fixed one could leave a mean, a sum or a difference as it was.
    shares = noise_like(torch.empty(values.shape, device="cpu"), 0).mul(1000).remainder(1)
    steps = 1 + (shares * (len(known) - 1)).long().to(values.device)
    return known[(places + steps) % len(known)]  # type: ignore[no-any-return]
