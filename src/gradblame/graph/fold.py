"""Folds a graph of any size into a picture of a dozen boxes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from enum import IntEnum

from torch import nn

from gradblame.compat.nodes import Node, operation
from gradblame.graph.cells import Cell, Cells, ModuleTree, Path
from gradblame.graph.walk import Graph
from gradblame.report.picture import Arrow, Box, Picture, State
from gradblame.source.sites import Site

MOST_BOXES = 14
# With fewer boxes than this, a picture has room to look inside any module.
_FEW_BOXES = 5
_MOST_OPENINGS = 24
_NAMED_OPERATIONS = 3
_SAMPLED_NODES = 200
_MOST_CALLERS = 4
_LONGEST_CODE = 160


class _Grain(IntEnum):
    """How finely the operations between modules are told apart."""

    EACH = 0
    LINE = 1
    STRETCH = 2
    FUNCTION = 3
    TOGETHER = 4


def fold(
    graph: Graph,
    modules: Mapping[str, nn.Module],
    *,
    freed: Collection[Node] = (),
    stale: Collection[Node] = (),
    guilty: Collection[tuple[Node, Node]] = (),
    culprits: Collection[Node] = (),
) -> Picture:
    """`modules` are top-level ones, by the user's names; `guilty` edges are (consumer, producer).

    `freed` and `stale` are drawn as given, so pass whole regions, with the nodes that save nothing.
    """
    states: dict[Node, State] = dict.fromkeys(stale, "stale")
    states.update(dict.fromkeys(freed, "freed"))
    guilty = [(consumer, producer) for consumer, producer in guilty if consumer in graph and producer in graph]
    # Where the two ends of an edge differ in state they are in different boxes anyway.
    marked = {*culprits, *(consumer for consumer, _ in guilty)}
    marked.update(producer for _, producer in guilty if not graph.inputs[producer] or producer not in states)
    tree = ModuleTree(modules)
    cells = Cells(graph, tree, states, marked, one_each=MOST_BOXES)
    groups = _within_limit(_best_grouping(cells.all))

    index = {cell: number for number, (_, members) in enumerate(groups) for cell in members}
    box_of = {node: index[cell] for node, cell in cells.of.items()}
    edges = {
        (box_of[source], box): False
        for node, box in box_of.items()
        for source in graph.inputs[node]
        if box_of.get(source, box) != box
    }
    edges.update(
        ((box_of[source], box_of[node]), True) for node, source in guilty if node in box_of and source in box_of
    )
    roots = {box_of[node] for node in graph.roots}
    blamed = {box_of[node] for node in culprits if node in box_of}
    return Picture(
        [_box(path, members, graph, tree, n in blamed, n in roots) for n, (path, members) in enumerate(groups)],
        [Arrow(source, target, is_guilty) for (source, target), is_guilty in sorted(edges.items())],
        len(graph.nodes),
    )


# The cells of one box, and the module that they make up, if they do.
_Group = tuple[Path, list[Cell]]


def _best_grouping(cells: list[Cell]) -> list[_Group]:
    """Start from top-level modules, and open the largest for as long as the picture stays small."""
    opened: set[Path] = set()
    for grain in _Grain:
        groups = _group(cells, opened, grain)
        if len(groups) <= MOST_BOXES:
            break
    total = sum(cell.size for cell in cells)
    tried: set[Path] = {()}
    for _ in range(_MOST_OPENINGS):
        sizes: Counter[Path] = Counter()
        for path, members in groups:
            if path not in tried and any(len(cell.home) > len(path) for cell in members):
                sizes[path] += sum(cell.size for cell in members)
        if not sizes:
            break
        path, size = sizes.most_common(1)[0]
        if len(groups) >= _FEW_BOXES and 3 * size < 2 * total:
            break
        tried.add(path)
        for coarser in range(grain, max(grain, _Grain.STRETCH) + 1):
            attempt = _group(cells, opened | {path}, _Grain(coarser))
            if len(attempt) <= MOST_BOXES:
                groups, grain = attempt, _Grain(coarser)
                opened.add(path)
                break
    return groups


def _group(cells: list[Cell], opened: set[Path], grain: _Grain) -> list[_Group]:
    def visible(path: Path) -> Path:
        return next((path[:n] for n in range(1, len(path)) if path[:n] not in opened), path)

    groups: dict[Hashable, _Group] = {}
    for cell in cells:
        path = visible(cell.home)
        site = cell.stack.site if cell.stack else None
        key: Hashable
        if cell.singled_out:
            path, key = (), cell
        elif cell.content == "leaf":
            path, key = (), "leaf"
        elif path and (path not in opened or cell.content == "module"):
            key = path, cell.after[1] if grain < _Grain.FUNCTION else 0
        else:
            after = visible(cell.after[0]), cell.after[1]
            line = (site.file, site.line) if site else None
            function = id(site.code) if site else None
            key = grain, (cell, (path, line or after), (path, after), function, None)[grain]
            path = ()
        groups.setdefault((cell.state, key), (path, []))[1].append(cell)
    return list(groups.values())


def _within_limit(groups: list[_Group]) -> list[_Group]:
    """If there are too many top-level modules, the smallest ones share a box."""
    if len(groups) <= MOST_BOXES:
        return groups
    ranked = sorted(groups, key=lambda group: (not group[1][0].singled_out, -sum(cell.size for cell in group[1])))
    room = MOST_BOXES - len({members[0].state for _, members in groups})
    rest: dict[State, list[Cell]] = {}
    for _, members in ranked[room:]:
        rest.setdefault(members[0].state, []).extend(members)
    return ranked[:room] + [((), members) for members in rest.values()]


def _box(path: Path, cells: list[Cell], graph: Graph, tree: ModuleTree, culprit: bool, root: bool) -> Box:
    first = cells[0]
    tops = {cell.home[0] for cell in cells if cell.content == "module"}
    content = first.content
    if path:
        content, label, detail = "module", ".".join(path), kind_of(tree.modules[path])
    elif len(tops) > 1:
        content, label, detail = "module", f"{len(tops)} other modules", ""
    elif all(cell.content == "leaf" for cell in cells):
        leaves = [graph.leaves[node] for cell in cells for node in cell.nodes]
        label = "leaf tensor" if len(leaves) == 1 else f"{len(leaves):,} leaf tensors"
        detail = ".".join(first.home) or (f"shape {list(leaves[0].shape)}" if len(leaves) == 1 else "")
    else:
        content, label = "operations", _operations(cells)
        detail = f"in {'.'.join(first.home)}" if first.home and all(c.home == first.home for c in cells) else ""
    size = sum(cell.size for cell in cells)
    site = _site(path, cells, tree)
    if site is None:
        return Box(label, content, detail, size, first.state, culprit, root)
    code = (site.file.line(site.line) or "").strip()[:_LONGEST_CODE] if site.has_source else None
    calls = first.stack.calls[:-1] if first.singled_out and first.stack else ()
    callers = [each.line for each in reversed(calls) if each.file is site.file][:_MOST_CALLERS]
    return Box(label, content, detail, size, first.state, culprit, root, site.file.name, site.line, code, callers)


def kind_of(module: nn.Module) -> str:
    """The module's class, or `12 × Block` for a list of modules of one class."""
    if isinstance(module, nn.ModuleList | nn.Sequential) and len(module) > 1:
        kinds = {type(child).__name__ for child in module}
        if len(kinds) == 1:
            return f"{len(module)} × {kinds.pop()}"
    return type(module).__name__


def _operations(cells: list[Cell]) -> str:
    names = list(dict.fromkeys(operation(node) for cell in cells for node in cell.nodes[:_SAMPLED_NODES]))
    if len(names) > _NAMED_OPERATIONS:
        names = [names[0], "…", names[-1]]
    return ", ".join(names)


def _site(path: Path, cells: list[Cell], tree: ModuleTree) -> Site | None:
    """The line that calls the module, if the stamp has it. Otherwise the last line that made a node of the box."""
    stack = next((cell.stack for cell in reversed(cells) if cell.stack and cell.stack.calls), None)
    if stack is None:
        return None
    inside = tree.forward_code(path) if path else set()
    entry = next((n for n, site in enumerate(stack.calls) if id(site.code) in inside), len(stack.calls))
    return stack.calls[entry - 1] if entry else stack.site
