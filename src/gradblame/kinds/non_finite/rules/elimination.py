"""Finds the line of a NaN or Inf whose birth was not seen, if only one line can have made it."""

from __future__ import annotations

from dataclasses import replace

from gradblame.compat.operations import DISCARDS
from gradblame.compat.tensors import has_nan, memory_of
from gradblame.kinds.non_finite.words.causes import Birth
from gradblame.recorder.watch import Watch
from gradblame.source.flow import assigned_names
from gradblame.source.syntax import operands_of, source_at

# Larger tensors are data sets, which may lie on disk.
_MOST_ELEMENTS = 1 << 24


def narrowed(birth: Birth, watch: Watch) -> Birth:
    makers = [suspect for suspect in birth.suspects if suspect.operation not in DISCARDS]
    sites = [suspect.stack and suspect.stack.origin for suspect in makers]
    if len({site and (site.file, site.line) for site in sites}) != 1:
        return birth
    # A reentrant checkpoint only stands for the program's operations inside it.
    if makers[0].operation == "CheckpointFunction":
        return birth
    entered = birth.stack if birth.phase == "unseen" else None
    may_be_data = entered or birth.entered or len(makers) < len(birth.suspects)
    if may_be_data and makers[0].phase != "input" and _data_holds_nan(birth, makers[0], watch):
        return birth
    return replace(makers[0], extent=birth.extent, suspects=tuple(makers), entered=entered)


def _data_holds_nan(birth: Birth, maker: Birth, watch: Watch) -> bool:
    """Whether a tensor with no graph holds one, besides those that the suspect's result went into."""
    entry = source_at(birth.stack.site) if birth.stack else None
    results = {*assigned_names(maker.stack), *(each.text for each in (operands_of(entry) if entry else ()))}
    data = watch.names.holders().where(lambda tensor: not tensor.requires_grad and 1 < tensor.numel() <= _MOST_ELEMENTS)
    others = (each.thing for each in data if each.name not in results and memory_of(each.thing) != birth.memory)
    return any(map(has_nan, others))
