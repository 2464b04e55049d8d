"""Explains a NaN or Inf that `optimizer.step()` made from finite gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.objects import home_of
from gradblame.compat.tensors import has_nan, is_finite
from gradblame.kinds.non_finite.words.causes import Birth, Fact
from gradblame.ledger.journal import Journal
from gradblame.ledger.records import Update
from gradblame.recorder.calls import tensors_in


def birth_in_update(update: Update, param: Tensor) -> Birth:
    facts = {_bad_setting(update, param), "half" if param.element_size() == 2 else None}
    if (optimizer := update.optimizer.ref()) is not None and not home_of(type(optimizer)).startswith("torch."):
        facts.add("not torch's")
    known: Any = frozenset(facts - {None})
    made = update.optimizer.made
    return Birth("step", update.stack, update.update_count, has_nan(param), "update", known, optimizer=made)


def earlier_update(journal: Journal, bad_weights: Sequence[Tensor]) -> Birth | None:
    """For weights that are found to be non-finite a step later, when their gradients are gone.

    A bad gradient would still show in the optimizer's running averages.
    """
    if not journal.updates or (optimizer := journal.updates[-1].optimizer.ref()) is None:
        return None
    for param in bad_weights:
        averages = tensors_in(list(vars(optimizer).get("state", {}).get(param, {}).values()))
        setting = _bad_setting(journal.updates[-1], param)
        if setting == "bad rate" or (setting and averages and all(map(is_finite, averages))):
            return birth_in_update(journal.updates[-1], param)
    return None


def _bad_setting(update: Update, param: Tensor) -> Fact | None:
    groups = getattr(update.optimizer.ref(), "param_groups", ())
    group: dict[str, Any] = next((each for each in groups if id(param) in map(id, each["params"])), {})
    rate, eps = group.get("lr"), group.get("eps")
    if isinstance(rate, float) and not math.isfinite(rate):
        return "bad rate"
    if not isinstance(eps, int | float):
        return None
    if eps == 0:
        return "zero"
    is_lost = param.dtype is torch.float16 and not torch.tensor(eps, dtype=param.dtype, device="cpu")
    return "eps underflows" if is_lost else None
