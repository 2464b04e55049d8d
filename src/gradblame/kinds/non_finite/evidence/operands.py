"""What can be said of a NaN or Inf from the tensors around it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from gradblame.compat.operations import Ops
from gradblame.compat.tensors import distinct, has_nan, has_overlaps, is_finite, is_readable, shape_of, unexpanded
from gradblame.kinds.non_finite.words.causes import Birth, Extent, Fact

_MOST_ROWS = 8
_AVERAGE_OVER_TARGETS = Ops("cross_entropy nll_loss nll_loss2d")


def with_facts(birth: Birth, operands: Sequence[Tensor], result: Tensor) -> Birth:
    facts = facts_of(operands, result)
    if birth.operation in _AVERAGE_OVER_TARGETS and birth.is_nan and all(map(is_finite, operands)):
        facts |= {"empty"}
    return replace(birth, facts=facts, extent=extent_of(result), operand_shapes=tuple(map(shape_of, operands[:3])))


def _magnitudes(tensor: Tensor) -> Tensor:
    return tensor.abs() if tensor.is_complex() else tensor


def extent_of(tensor: Tensor) -> Extent | None:
    values = unexpanded(tensor.detach())
    if not tensor.dim() or not tensor.numel() or has_overlaps(values):
        return None
    values, within = _magnitudes(values), tuple(range(1, tensor.dim()))
    ends = torch.stack([values.amin(within), values.amax(within)] if within else [values])
    # Beside NaNs, infinities are most likely a mask.
    rows = (ends.isnan() if has_nan(ends) else ends.isinf()).any(0).nonzero().flatten()
    if len(rows) and len(values) < len(tensor):
        # The tensor is one row, expanded.
        return Extent(shape_of(tensor), tuple(range(len(tensor))[:_MOST_ROWS]), len(tensor))
    return Extent(shape_of(tensor), tuple(rows[:_MOST_ROWS].tolist()), len(rows))


def facts_of(operands: Sequence[Tensor], result: Tensor) -> frozenset[Fact]:
    is_nan = has_nan(result)
    index = _first_offender(result, is_nan)
    facts: dict[Fact, object] = {
        "half": any(each.dtype is torch.float16 for each in (result, *operands)),
        "empty": not all(each.numel() for each in operands),
        "single": operands and operands[0].numel() == result.numel(),
    }
    for operand in operands:
        if is_readable(operand) and not operand.is_complex() and operand.dtype is not torch.bool:
            tests: dict[Fact, object] = {}
            values = unexpanded(operand.detach())
            if not is_finite(values):
                is_masked = not has_overlaps(values) and (values.amax(-1) == -math.inf).any()
                tests = {"infinite": not has_nan(values), "masked row": is_masked}
            # For an elementwise operation, only the operands of the offending element matter.
            with suppress(RuntimeError):
                values = operand.detach().expand(result.shape)[index]
            values = distinct(values)
            tests |= {"zero": (values == 0).any(), "one": (values.abs() == 1).any()}
            if is_nan:
                tests |= {"negative": (values < 0).any(), "beyond one": (values.abs() > 1).any()}
            facts |= {fact: True for fact, holds in tests.items() if holds}
    return frozenset(fact for fact, holds in facts.items() if holds)


def _first_offender(tensor: Tensor, is_nan: bool) -> tuple[int, ...]:
    """The index of a NaN or Inf. If the search would take too long it is `()`, which selects all elements."""
    values = unexpanded(tensor.detach())
    if has_overlaps(values):
        return ()
    values = _magnitudes(values)
    offset = int((values.isnan() if is_nan else values.isinf()).reshape(-1).view(torch.uint8).argmax())
    index = []
    for size in reversed(values.shape):
        offset, place = divmod(offset, size)
        index.append(place)
    return tuple(reversed(index))
