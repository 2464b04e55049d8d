"""graph-leak: graphs pile up."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradblame.causes.base import Cause
from gradblame.source.files import SourceFile
from gradblame.source.sites import CallStack


@dataclass(frozen=True, kw_only=True)
class GraphsKept(Cause):
    """A note if their number has a bound, and a warning if it still grows."""

    # Where the kept tensors are made.
    made: CallStack | None
    # The variables and attributes that hold the container or the total, and the user's files that may name them.
    words: frozenset[str]
    files: Sequence[SourceFile]
    is_container: bool
    # From an entry of the container to its tensor, such as `["loss"]`.
    inside: str
    # The module and name of each function that was running when the pile was found, which may be long ago.
    running: Sequence[tuple[str, str]]
    graphs: int
    bytes_each: int
    nodes_each: int
    # Whether backward passes ran through the graphs, and those that were told to retain theirs.
    passed: bool
    retaining: Sequence[CallStack]
