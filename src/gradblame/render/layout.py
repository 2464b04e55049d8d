"""Places boxes and routes arrows with Graphviz. It sees only sizes and numbers, never the user's text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gradblame.report.picture import Arrow

Point = tuple[float, float]
_POINTS_PER_INCH = 72


@dataclass(frozen=True)
class Route:
    # A start, then three points for each Bézier segment.
    curve: list[Point]
    tip: Point


@dataclass(frozen=True)
class Layout:
    """In pixels, from the top left."""

    size: Point
    centres: list[Point]
    routes: list[Route]


def lay_out(sizes: Sequence[Point], arrows: Sequence[Arrow], stacked: Sequence[int] = ()) -> Layout:
    """The `stacked` boxes have no arrows, and go one above another instead of side by side."""
    import pygraphviz

    graph = pygraphviz.AGraph(directed=True, strict=False, nodesep=0.25, ranksep=0.36)
    for number, (width, height) in enumerate(sizes):
        graph.add_node(
            number,
            shape="box",
            label="",
            fixedsize=True,
            width=width / _POINTS_PER_INCH,
            height=height / _POINTS_PER_INCH,
        )
    for number, arrow in enumerate(arrows):
        graph.add_edge(arrow.source, arrow.target, key=str(number), weight=4 if arrow.guilty else 1)
    for upper, lower in zip(stacked, stacked[1:], strict=False):
        graph.add_edge(upper, lower)
    graph.layout(prog="dot")
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x), height - float(y)

    routes = []
    for number, arrow in enumerate(arrows):
        tip, *curve = graph.get_edge(arrow.source, arrow.target, str(number)).attr["pos"].split()
        routes.append(Route([point(each) for each in curve], point(tip)))
    return Layout((width, height), [point(graph.get_node(n).attr["pos"]) for n in range(len(sizes))], routes)
