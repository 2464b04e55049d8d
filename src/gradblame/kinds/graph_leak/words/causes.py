"""The cause of a graph-leak."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradblame.report.cause import Cause
from gradblame.source.files import SourceFile
from gradblame.source.sites import CallStack, Site


@dataclass(frozen=True, kw_only=True)
class GraphsKept(Cause):
    """A note if their number has a bound, and a warning if it still grows."""

    # Where the kept tensors are made.
    made: CallStack | None
    # Where their last operations ran, newest first, back to the first node that a pass ran.
    tail: Sequence[CallStack]
    # The user's calls that a pass goes through or starts from. Detaching their arguments would cut the gradient.
    training: frozenset[Site]
    # The names of the container or total (`losses`), and of the objects that hold it (`meter` in `meter.losses`).
    words: frozenset[str]
    owners: frozenset[str]
    # The user's expressions for it, if there are any.
    reachable: Sequence[str]
    # The user's other variables that hold such a tensor, each with the path to it; "" if it is the tensor.
    ways: Mapping[str, str]
    # The user's files, and those of the libraries' classes on the way.
    files: Sequence[SourceFile]
    library_files: Sequence[SourceFile]
    is_container: bool
    # One number with a growing graph, as in `total += loss`.
    is_sum: bool
    # The line that last switched gradient recording on.
    switched_on: CallStack | None
    # From an entry of the container to its tensor, such as `["loss"]`.
    inside: str
    # The module and name of each function that was running when the pile was found, which may be long ago.
    running: Sequence[tuple[str, str]]
    graphs: int
    bytes_each: int
    nodes_each: int
    # The last backward pass, if passes ran through the graphs, and whether it retains its graph.
    backward: CallStack | None
    retains: bool
