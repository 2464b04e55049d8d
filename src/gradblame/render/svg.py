"""A folded graph as SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

from gradblame.render.layout import Point, Route, lay_out
from gradblame.render.templates import fill
from gradblame.render.text import columns, counted, harmless, width_of
from gradblame.report.picture import Box, Picture

# Text is monospaced, so that its width is known without a font at hand.
_TITLE_CHARACTER, _CHARACTER = 7.9, 6.7
_LINE, _PADDING, _MARGIN = 15, 8, 14
_LONGEST_TITLE, _LONGEST_LINE = 28, 34
_TAGS = {"live": "", "freed": "freed", "stale": "stale", "unreached": "not reached"}


@dataclass(frozen=True)
class Link:
    """A numbered event in the story beside the picture."""

    number: int
    anchor: str
    blamed: bool


@dataclass(frozen=True)
class _Label:
    title: str
    tag: str
    lines: list[str]
    tooltip: str

    @property
    def size(self) -> Point:
        top = width_of(self.title) * _TITLE_CHARACTER + (len(self.tag) + 2 if self.tag else 0) * _CHARACTER
        width = max([top, *(width_of(line) * _CHARACTER for line in self.lines)])
        return math.ceil(width) + 2 * _PADDING, _LINE * (1 + len(self.lines)) + _PADDING + 4


def render_svg(picture: Picture, links: Mapping[tuple[str, int], Link] | None = None, alone: bool = False) -> str:
    """`links` ties source lines to events. An SVG that stands `alone` carries its own styles."""
    boxes = picture.boxes or [Box("no graph", nodes=0, state="unreached")]
    # A saved report may have been edited.
    arrows = [each for each in picture.arrows if 0 <= each.source < len(boxes) and 0 <= each.target < len(boxes)]
    labels = [_label(box) for box in boxes]
    stacked = [number for number, box in enumerate(boxes) if box.state == "unreached"]
    layout = lay_out([label.size for label in labels], arrows, stacked)
    drawn = [
        {
            "box": box,
            "label": label,
            "x": round(x - label.size[0] / 2, 1),
            "y": round(y - label.size[1] / 2, 1),
            "link": _link(box, links or {}),
        }
        for box, label, (x, y) in zip(boxes, labels, layout.centres, strict=True)
    ]
    return fill(
        "picture.svg",
        boxes=drawn,
        arrows=[(each.guilty, _path(route), _head(route)) for each, route in zip(arrows, layout.routes, strict=True)],
        width=math.ceil(layout.size[0]) + 2 * _MARGIN,
        height=math.ceil(layout.size[1]) + 2 * _MARGIN,
        summary=f"The autograd graph: {counted(picture.nodes, 'node')} in {counted(len(boxes), 'box', 'boxes')}",
        margin=_MARGIN,
        padding=_PADDING,
        line_height=_LINE,
        alone=alone,
    )


def _link(box: Box, links: Mapping[tuple[str, int], Link]) -> Link | None:
    places = ((box.file or "", line or 0) for line in (box.line, *box.callers))
    return next((links[place] for place in places if place in links), None)


def _label(box: Box) -> _Label:
    about = [box.detail, counted(box.nodes, "node") if box.nodes > 1 else ""]
    lines = [" · ".join(filter(None, about))]
    if box.file is not None:
        place = f":{box.line}" + (f" from {box.callers[0]}" if box.callers else "")
        lines.append(_shortened(PurePath(box.file).name + place, _LONGEST_LINE, keep_end=True))
    tooltip = [box.label, lines[0], f"{box.file}:{box.line}" if box.file else "", box.code or ""]
    return _Label(
        _shortened(box.label, _LONGEST_TITLE, keep_end=box.content == "module"),
        _TAGS[box.state] or ("loss" if box.root else ""),
        [_shortened(line, _LONGEST_LINE) for line in lines if line],
        "\n".join(harmless(line) for line in tooltip if line),
    )


def _shortened(text: str, most: int, keep_end: bool = False) -> str:
    text = harmless(text)
    width = width_of(text)
    if width <= most:
        return text
    return "…" + columns(text, width - most + 1, width) if keep_end else columns(text, 0, most - 1) + "…"


def _path(route: Route) -> str:
    start, *controls = (f"{x:.1f},{y:.1f}" for x, y in route.curve)
    return f"M{start}C{' '.join(controls)}"


def _head(route: Route) -> str:
    (x, y), (tip_x, tip_y) = route.curve[-1], route.tip
    across, along = 0.4 * (tip_y - y), 0.4 * (tip_x - x)
    return f"{tip_x:.1f},{tip_y:.1f} {x + across:.1f},{y - along:.1f} {x - across:.1f},{y + along:.1f}"
