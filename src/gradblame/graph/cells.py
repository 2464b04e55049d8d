"""The first step of folding: sorting a graph's nodes into cells, which are the smallest things that a picture shows.

A node doesn't record its module. One that reads a parameter belongs to that parameter's module; any other is placed
by its neighbours and, under a watch, by its source line.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from inspect import unwrap
from os.path import commonprefix

from torch import nn

from gradblame.compat.nodes import Node, made_at, operation, sequence
from gradblame.compat.objects import modules_in, registered
from gradblame.compat.operations import RESHAPES
from gradblame.graph.walk import Graph
from gradblame.report.picture import Content, State
from gradblame.source.sites import CallStack

# A module's place: the user's name for its top-level module, then attribute names.
Path = tuple[str, ...]
# A module, and which of its calls it is.
ModuleCall = tuple[Path, int]
_NOWHERE: ModuleCall = ((), 0)

# A network that is called this often or less gets a box for each call.
_MOST_CALLS = 4
_MOST_SINGLED_OUT = 3


class ModuleTree:
    """The user's modules by path, and the module of each parameter. A shared one goes by its first name."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        self.modules: dict[Path, nn.Module] = {}
        self.owners: dict[int, Path] = {}
        self._code: dict[Path, set[int]] = {}
        for top, root in modules.items():
            for name, module in modules_in(root):
                path = (top, *name.split(".")) if name else (top,)
                self.modules[path] = module
                for _, parameter in registered(module, "_parameters"):
                    self.owners.setdefault(id(parameter), path)

    def forward_code(self, path: Path) -> set[int]:
        """The ids of the code of every `forward` in a module."""
        if path not in self._code:
            kinds = {type(module) for _, module in modules_in(self.modules[path])}
            self._code[path] = {id(getattr(unwrap(kind.forward), "__code__", None)) for kind in kinds}
        return self._code[path]


@dataclass(eq=False)
class Cell:
    content: Content
    state: State
    # The innermost module known to hold these nodes.
    home: Path
    # The last module whose output went into them, and which call of it that was.
    after: ModuleCall
    stack: CallStack | None
    # Marked nodes get a box of their own.
    singled_out: bool
    nodes: list[Node] = field(default_factory=list)
    size: int = 0


def common_path(one: Path, other: Path) -> Path:
    return tuple(commonprefix([one, other]))


class Cells:
    """A graph's cells, oldest first. A parameter counts towards the cell of the node that reads it."""

    def __init__(
        self, graph: Graph, tree: ModuleTree, states: Mapping[Node, State], marked: Collection[Node], one_each: int
    ) -> None:
        """A graph of at most `one_each` operations gets a cell for each."""
        self._graph, self._tree, self._marked = graph, tree, marked
        self._order = sorted((node for node in graph.nodes if node not in graph.leaves), key=sequence)
        self._homes: dict[tuple[object, ...], Path] = {}
        self._reader_traces: dict[ModuleCall, CallStack | None] = {}
        self._singled_out: set[object] = set()
        self.of: dict[Node, Cell] = {}
        self.all = list(self._sort(states, one_each))

    def _sort(self, states: Mapping[Node, State], one_each: int) -> Iterator[Cell]:
        weights = self._weights()
        apart = self._marked.__contains__
        roots = set(self._graph.roots)
        order = [node for node in self._order if node not in weights or apart(node) or node in roots]
        readers = self._readers(order, weights)
        before, behind = self._neighbours(order, readers)
        loose = [node for node in self._graph.leaves if node not in weights or apart(node) or node in roots]
        is_small = len(order) <= one_each
        cells: dict[tuple[object, ...], Cell] = {}
        for position, node in enumerate(loose + order):
            after, stack = before.get(node, _NOWHERE), made_at(node)
            content: Content
            if position < len(loose):
                content, home, stack = "leaf", weights[node][1] if node in weights else (), None
            elif node in readers:
                content, home = "module", after[0]
                self._reader_traces[after] = stack
            else:
                content, home = "operations", self._home(after, behind.get(node, _NOWHERE), stack)
            state = states.get(node, "live")
            key: tuple[object, ...] = (content, state, home, after, stack, node if is_small else None)
            singled_out = apart(node) and self._has_room((*key, operation(node)))
            if singled_out:
                key = (*key, operation(node))
            cell = cells.get(key)
            if cell is None:
                cell = cells[key] = Cell(content, state, home, after, stack, singled_out)
                yield cell
            cell.nodes.append(node)
            cell.size += 1
            self.of[node] = cell
        self._count_in(order, weights)

    def _has_room(self, key: object) -> bool:
        """Whether a marked node can still get a box of its own."""
        if len(self._singled_out) < _MOST_SINGLED_OUT:
            self._singled_out.add(key)
        return key in self._singled_out

    def _weights(self) -> dict[Node, tuple[Node, Path]]:
        """Parameters and their reshaped forms, each with the parameter's node and module."""
        owners, inputs = self._tree.owners, self._graph.inputs
        found = {
            node: (node, owners.get(id(leaf), ()))
            for node, leaf in self._graph.leaves.items()
            if id(leaf) in owners or isinstance(leaf, nn.Parameter)
        }
        for node in self._order:
            sources = inputs[node]
            if len(sources) == 1 and sources[0] in found and node.name() in RESHAPES:
                found[node] = found[sources[0]]
        return found

    def _readers(self, order: list[Node], weights: dict[Node, tuple[Node, Path]]) -> dict[Node, ModuleCall]:
        """The nodes that read a named parameter, each with its module and the number of that module's call."""
        found: dict[Node, ModuleCall] = {}
        uses: Counter[Node] = Counter()
        inputs = self._graph.inputs
        for node in order:
            home = None
            for source in inputs[node]:
                if source in weights and weights[source][1]:
                    leaf, path = weights[source]
                    home = path if home is None or home == path else common_path(home, path) or home
                    found[node] = home, uses[leaf]
                    uses[leaf] += 1
        counts: dict[str, set[int]] = {}
        for leaf, count in uses.items():
            counts.setdefault(weights[leaf][1][0], set()).add(count)
        # The number of uses is the number of calls only if it is the same for every parameter of the network.
        countable = {top for top, seen in counts.items() if len(seen) == 1 and max(seen) <= _MOST_CALLS}
        return {node: (home, call if home[0] in countable else 0) for node, (home, call) in found.items()}

    def _neighbours(
        self, order: list[Node], readers: dict[Node, ModuleCall]
    ) -> tuple[dict[Node, ModuleCall], dict[Node, ModuleCall]]:
        """For each node, the reader of parameters on the way to its newest input, and to its oldest consumer."""
        inputs = self._graph.inputs
        before, behind = dict(readers), dict(readers)
        rank: dict[Node, int] = {}
        for position, node in enumerate(order):
            if node not in readers:
                newest = -1
                for source in inputs[node]:
                    if source in before and rank.get(source, -1) > newest:
                        newest, before[node] = rank[source], before[source]
            rank[node] = position
        for node in reversed(order):
            if node in behind:
                for source in inputs[node]:
                    if source not in readers:
                        behind[source] = behind[node]
        return before, behind

    def _home(self, before: ModuleCall, behind: ModuleCall, stack: CallStack | None) -> Path:
        key = before, behind, stack
        if key not in self._homes:
            home = common_path(before[0], behind[0]) if before[1] == behind[1] else ()
            # An operation between two calls of one layer belongs to the layer's parent.
            if home and not registered(self._tree.modules[home], "_modules"):
                home = home[:-1]
            if stack is not None:
                active = {id(site.code) for site in stack.calls}
                for path in (before[0], behind[0]):
                    depths = range(len(path), len(home), -1)
                    home = next((path[:n] for n in depths if active & self._tree.forward_code(path[:n])), home)
                # Made by the very call that ran a layer, as a Sequential's last activation is.
                if not home and stack is self._reader_traces.get(before) and len(before[0]) > 1:
                    home = before[0][:1] if isinstance(self._tree.modules[before[0][:1]], nn.Sequential) else ()
            self._homes[key] = home
        return self._homes[key]

    def _count_in(self, order: list[Node], weights: dict[Node, tuple[Node, Path]]) -> None:
        inputs = self._graph.inputs
        counted: set[Node] = set()
        for node in order:
            pending = [source for source in inputs[node] if source in weights]
            while pending:
                source = pending.pop()
                if source not in counted and source not in self.of:
                    counted.add(source)
                    self.of[node].size += 1
                    pending += inputs[source]
