"""Words for the rows of a batch, and for the line at which a batch enters the model."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from gradblame.source.flow import parameters_of, user_calls
from gradblame.source.samples import Samples
from gradblame.source.sites import CallStack
from gradblame.source.syntax import SourceNode, operands_of
from gradblame.wording.builder import FindingBuilder


def numbered(noun: str, numbers: Sequence[int], count: int) -> str:
    """`row 3`, or `rows 3, 5 and 2 more`."""
    more = f" and {count - len(numbers):,} more" if count > len(numbers) else ""
    return f"{noun if count == 1 else noun + 's'} {', '.join(map(str, numbers))}{more}"


def add_samples(out: FindingBuilder, samples: Samples | None) -> None:
    if samples is not None:
        line = f" of line {samples.drawn.site.line}" if samples.drawn.site else ""
        out.notes.append(
            f"in the order in which the DataLoader{line} gave the batch, that is "
            f"{numbered('sample', samples.indices, samples.count)} of its data set: look at its "
            f"`.dataset[{samples.indices[0]}]`."
        )


def entry_of(stack: CallStack | None) -> SourceNode | None:
    """The outermost call that only passes the data on: `model(batch)`, and not the `self.fc(x)` inside it."""
    pieces = user_calls(stack)
    while len(pieces) > 1:
        names = [each.node.id for each in operands_of(pieces[-1]) if isinstance(each.node, ast.Name)]
        if not names or not set(names) <= set(parameters_of(pieces[-1].scope)):
            break
        pieces.pop()
    return pieces[-1] if pieces else None
