"""Rows of a batch, as samples of a data set."""

from dataclasses import dataclass

from gradblame.source.sites import CallStack


@dataclass(frozen=True, slots=True)
class Samples:
    # The first few of their indices in the DataLoader's data set, and how many there are.
    indices: tuple[int, ...]
    count: int
    # Where the batch was fetched.
    drawn: CallStack
