"""inplace-write and early-step: something that backward needs was written over."""

from __future__ import annotations

from gradblame.compat.nodes import (
    Node,
    made_at,
)
from gradblame.names.holders import Holder
from gradblame.report.remedies import CloneSaved
from gradblame.source import repairs


def clone_where_saved(node: Node | None, held: list[Holder], names: list[str]) -> list[CloneSaved]:
    return repairs.clone_where_saved(made_at(node) if node else None, {each.key for each in held}, names)
