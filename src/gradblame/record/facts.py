"""What was so of an operation's operands where its result is not finite."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from gradblame.causes.values import Fact
from gradblame.compat.tensors import has_nan, is_finite, is_readable


def facts_of(operands: Sequence[Tensor], result: Tensor) -> frozenset[Fact]:
    is_nan = has_nan(result)
    first = (result.isnan() if is_nan else result.isinf()).byte().argmax()
    index = torch.unravel_index(first, result.shape) if result.dim() else ()
    facts: dict[Fact, object] = {
        "half": any(each.dtype is torch.float16 for each in (result, *operands)),
        "empty": not all(each.numel() for each in operands),
        "scalar": result.numel() == 1,
        "single": operands and operands[0].numel() == result.numel(),
    }
    for operand in operands:
        if is_readable(operand) and not operand.is_complex() and operand.dtype is not torch.bool:
            tests: dict[Fact, object] = {}
            values = operand.detach()
            if not is_finite(values):
                tests = {"infinite": values.isinf().any(), "masked row": (values.amax(-1) == -math.inf).any()}
            # For an elementwise operation, only the operands of the offending element matter.
            with suppress(RuntimeError):
                values = values.expand(result.shape)[index]
            tests |= {"zero": (values == 0).any(), "one": (values.abs() == 1).any()}
            if is_nan:
                tests |= {"negative": (values < 0).any(), "beyond one": (values.abs() > 1).any()}
            facts |= {fact: True for fact, holds in tests.items() if holds}
    return frozenset(fact for fact, holds in facts.items() if holds)
