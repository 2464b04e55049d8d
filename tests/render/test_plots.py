import re
from xml.etree import ElementTree

import pytest

from gradblame.render.plots import Curve, render_plot


def drawn(*series, **how):
    """The SVG, the position of each label, and the points of each curve."""
    svg = ElementTree.fromstring(render_plot("title", series, **how)).find("svg")
    levels = {text.text: float(line.get("y1")) for line, text in zip(svg.iter("line"), svg.iter("text"), strict=False)}
    pairs = (re.findall(r"([\d.-]+),([\d.-]+) ", path.get("d")) for path in svg.iter("path"))
    return svg, levels, [[(float(x), float(y)) for x, y in curve] for curve in pairs]


@pytest.mark.parametrize("values", [[1e-3, 1e-1, 0], [1e-12, 1e4, 0], [1, 1, 0]])
def test_a_log_axis_puts_each_value_where_its_labels_say_and_zero_below_all(values):
    _, levels, [curve] = drawn(Curve("a", list(enumerate(values))), is_log=True)
    assert curve[-1][1] == levels["0"] == max(levels.values())
    for value, (_, y) in zip(values, curve, strict=True):
        for label, level in levels.items():
            assert (value > (said := float(label.replace(",", ""))), value == said) == (y < level, y == level)


def test_names_on_x_get_dots_with_tips_and_bands_and_stay_text():
    names = ["<script>", "b" * 99, "c"]
    series = Curve("<i>", [(0, 0.5), (2, 0.01)], tips={0: "<b>", 2: "last"})
    svg, levels, [curve] = drawn(series, is_log=True, has_legend=True, names=names, shaded=[2], label="{:.0%}".format)
    assert list(levels) == ["100%", "10%", "1%"]
    assert [text.text for text in svg.iter("text")][3:] == ["<script>", "…" + "b" * 25, "c"]
    assert [dot.findtext("title") for dot in svg.iter("circle")] == ["<b>", "last"]
    [band] = svg.iter("rect")
    assert float(band.get("x")) + float(band.get("width")) / 2 == curve[1][0]


def test_values_that_are_not_finite_are_left_out_with_their_tips():
    svg, _, [curve] = drawn(Curve("a", [(1, float("nan")), (2, 1.0), (3, float("inf"))], tips={1: "x", 2: "y"}))
    assert (len(curve), [dot.findtext("title") for dot in svg.iter("circle")]) == (1, ["y"])
    assert render_plot("title", [Curve("a", [(1, float("nan"))])]) == ""
