"""A folded graph as SVG. Graphviz lays it out, and sees only sizes and numbers, never the user's text."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import PurePath
from typing import Any, NamedTuple

from gradblame.render.templates import fill
from gradblame.render.text import counted, harmless, shortened, width_of
from gradblame.report.picture import Arrow, Box, Picture

# Text is monospaced, so that its width is known without the font.
_TITLE_CHARACTER, _CHARACTER = 7.9, 6.7
_LINE, _PADDING, _MARGIN = 15, 8, 14
_LONGEST_TITLE, _LONGEST_LINE = 28, 34
_TAGS = {"live": "", "freed": "freed", "stale": "stale", "unreached": "not reached"}
_POINTS_PER_INCH = 72
NO_GRAPHVIZ = "To draw the graph, run: pip install pygraphviz"


class Link(NamedTuple):
    """A numbered event in the story beside the picture."""

    number: int
    anchor: str
    blamed: bool


class _Label(NamedTuple):
    title: str
    tag: str
    lines: list[str]
    tooltip: str

    @property
    def size(self) -> tuple[int, int]:
        top = width_of(self.title) * _TITLE_CHARACTER + (len(self.tag) + 2 if self.tag else 0) * _CHARACTER
        width = max([top, *(width_of(line) * _CHARACTER for line in self.lines)])
        return math.ceil(width) + 2 * _PADDING, _LINE * (1 + len(self.lines)) + _PADDING + 4


def can_draw() -> bool:
    return find_spec("pygraphviz") is not None


def render_svg(picture: Picture, links: Mapping[tuple[str, int], Link] | None = None, alone: bool = False) -> str:
    """`links` ties source lines to events. An SVG that stands `alone` carries its own styles."""
    boxes = picture.boxes or [Box("no graph", nodes=0, state="unreached")]
    labels = [_label(box) for box in boxes]
    graph = _laid_out(boxes, labels, picture.arrows)
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def points(item: Any) -> list[tuple[float, float]]:
        """Graphviz counts y from the bottom, and SVG from the top."""
        return [(float(x), height - float(y)) for *_, x, y in (each.split(",") for each in item.attr["pos"].split())]

    routes = [points(graph.get_edge(each.source, each.target, str(at))) for at, each in enumerate(picture.arrows)]
    return fill(
        "picture.svg",
        boxes=[(box, labels[at], _link(box, links or {}), *points(graph.get_node(at))) for at, box in enumerate(boxes)],
        arrows=[(arrow.guilty, *_arrow(*route)) for arrow, route in zip(picture.arrows, routes, strict=True)],
        width=math.ceil(width) + 2 * _MARGIN,
        height=math.ceil(height) + 2 * _MARGIN,
        summary=f"The autograd graph: {counted(picture.nodes, 'node')} in {counted(len(boxes), 'box', 'boxes')}",
        margin=_MARGIN,
        padding=_PADDING,
        line_height=_LINE,
        alone=alone,
    )


def _laid_out(boxes: Sequence[Box], labels: Sequence[_Label], arrows: Sequence[Arrow]) -> Any:
    import pygraphviz

    graph = pygraphviz.AGraph(directed=True, strict=False, nodesep=0.25, ranksep=0.36)
    for number, label in enumerate(labels):
        width, height = (side / _POINTS_PER_INCH for side in label.size)
        graph.add_node(number, shape="box", label="", fixedsize=True, width=width, height=height)
    for number, arrow in enumerate(arrows):
        graph.add_edge(arrow.source, arrow.target, key=str(number), weight=4 if arrow.guilty else 1)
    # These boxes have no arrows. Edges that are not drawn put them in a column, and not in one long row.
    graph.add_edges_from(pairwise(number for number, box in enumerate(boxes) if box.state == "unreached"))
    graph.layout(prog="dot")
    return graph


def _link(box: Box, links: Mapping[tuple[str, int], Link]) -> Link | None:
    places = ((box.file or "", line or 0) for line in (box.line, *box.callers))
    return next((links[place] for place in places if place in links), None)


def _label(box: Box) -> _Label:
    about = [box.detail, counted(box.nodes, "node") if box.nodes > 1 else ""]
    lines = [" · ".join(filter(None, about))]
    if box.file is not None:
        place = f":{box.line}" + (f" from {box.callers[0]}" if box.callers else "")
        lines.append(shortened(PurePath(box.file).name + place, _LONGEST_LINE, keep_end=True))
    tooltip = [box.label, lines[0], f"{box.file}:{box.line}" if box.file else "", box.code or ""]
    return _Label(
        shortened(box.label, _LONGEST_TITLE, keep_end=box.content == "module"),
        _TAGS[box.state] or ("loss" if box.root else ""),
        [shortened(line, _LONGEST_LINE) for line in lines if line],
        "\n".join(harmless(line) for line in tooltip if line),
    )


def _arrow(tip: tuple[float, float], *curve: tuple[float, float]) -> tuple[str, str]:
    """The path of its line, and the corners of its head. `curve` is a start, then 3 points for each Bézier piece."""
    start, *controls = (f"{x:.1f},{y:.1f}" for x, y in curve)
    (x, y), (tip_x, tip_y) = curve[-1], tip
    across, along = 0.4 * (tip_y - y), 0.4 * (tip_x - x)
    head = f"{tip_x:.1f},{tip_y:.1f} {x + across:.1f},{y - along:.1f} {x - across:.1f},{y + along:.1f}"
    return f"M{start}C{' '.join(controls)}", head
