"""The page as a real browser lays it out."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html import escape, unescape

import pytest
import torch
from support import event, typo_finding
from torch import nn

from gradblame.graph.fold import fold
from gradblame.graph.walk import Graph
from gradblame.render.html import render_fragment, render_page
from gradblame.report.model import Finding, Report, Run
from gradblame.report.picture import Arrow, Box, Picture

HOSTILE = '</script></style></pre></title><img src=x onerror="alert(1)">'
RUN = Run("normal", 1, "exception", program=["train.py"])
PICTURE = Picture(
    [
        Box("day_judge", "module", "Sequential", 14, "freed", file="train.py", line=49, code="verdict_made = ..."),
        Box("MseLoss", file="train.py", line=59),
        Box("a.very.long.path.to.some.deeply.nested.module", "module", "W" * 60, 12345, "stale", file="x" * 80, line=1),
        Box("Add, Div", nodes=2, root=True),
    ],
    [Arrow(0, 1, guilty=True), Arrow(1, 3), Arrow(2, 3), Arrow(2, 2)],
    12362,
)

# Runs outside the page, which allows no script of its own.
MEASURE = """
const page = document.querySelector("iframe").contentDocument;
const all = (selector) => [...page.querySelectorAll(selector)];
const style = (selector) => all(selector).map((each) => page.defaultView.getComputedStyle(each));
const place = (each) => each.getBoundingClientRect().toJSON();
document.body.textContent = JSON.stringify({
  text: page.body.innerText,
  intruders: all("img, script").length,
  paper: style("body")[0].backgroundColor,
  ink: style("h2")[0].color,
  fills: style(".gb-box rect").map((each) => each.fill),
  strokes: style(".gb-arrow path").map((each) => each.stroke),
  boxes: all(".gb-box").map((box) => [...box.querySelectorAll(":scope > rect, :scope > text")].map(place)),
  links: all("svg a").map((each) => page.querySelector(each.getAttribute("href")).innerText),
  story: place(all("section")[0]),
  picture: place(all("svg")[0]),
});
"""


def measured(page, folder, dark=False):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    frame = f'<iframe width=1280 height=900 srcdoc="{escape(page)}" onload="{escape(MEASURE)}"></iframe>'
    (folder / "outer.html").write_text(f"<!doctype html><meta charset=utf-8><body>{frame}", encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    flags += [f"--blink-settings=preferredColorScheme={0 if dark else 1}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [chromium, *flags, (folder / "outer.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return json.loads(unescape(re.search(r"<body>(.*)</body>", done.stdout, re.S)[1]))


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765


def assert_legible(seen):
    frames = [frame for frame, *_ in seen["boxes"]]
    for frame, *texts in seen["boxes"]:
        assert all(frame["left"] <= text["left"] and text["right"] <= frame["right"] for text in texts)
        assert all(text["height"] >= 10 for text in texts)
        for other in (each for each in frames if each is not frame):
            apart = frame["right"] <= other["left"] or other["right"] <= frame["left"]
            assert apart or frame["bottom"] <= other["top"] or other["bottom"] <= frame["top"]


@pytest.mark.parametrize("dark", [False, True])
def test_the_story_stands_beside_its_picture(tmp_path, dark):
    finding = replace(typo_finding(), graph=PICTURE)
    seen = measured(render_page(Report(RUN, [finding])), tmp_path, dark)
    for text in (finding.message, *finding.help, *finding.notes, *(each.code.strip() for each in finding.events)):
        assert text.replace("`", "") in seen["text"]
    assert seen["story"]["right"] <= seen["picture"]["left"]
    assert_legible(seen)
    assert len(set(seen["fills"])) == 3
    assert seen["strokes"][0] not in seen["strokes"][1:]
    assert ["made here" in seen["links"][0], "used again here" in seen["links"][1]] == [True, True]
    assert (brightness(seen["paper"]) < 0.2, brightness(seen["ink"]) > 0.8) == (dark, dark)


def test_source_text_stays_text(tmp_path):
    box = Box(HOSTILE, "module", HOSTILE, file=HOSTILE, line=1, code=HOSTILE + "\x00\ud800")
    events = [event("made", 1, f"x = '{HOSTILE}'", HOSTILE, f"`{HOSTILE}`", file=HOSTILE)]
    finding = Finding(
        "unexplained", "note", HOSTILE, None, [], events, [HOSTILE], [HOSTILE], graph=Picture([box], [], 1)
    )
    seen = measured(render_page(Report(replace(RUN, program=[HOSTILE]), [finding])), tmp_path)
    assert seen["intruders"] == 0
    assert f"x = '{HOSTILE}'" in seen["text"]


def test_a_hundred_thousand_nodes_make_a_small_legible_page(tmp_path):
    layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(5))
    state = torch.zeros(1, 2)
    for step in range(34_000):
        state = layers[step % 5](state).tanh()
        if step == 17_000:
            old = state.grad_fn
    graph = Graph([state.sum().grad_fn])
    picture = fold(graph, {"layers": layers}, freed=graph.upstream([old]), guilty=[(graph.consumers[old][0], old)])
    page = render_page(Report(RUN, [replace(typo_finding(), graph=picture)]))
    assert picture.nodes > 100_000 and len(page.encode()) < 1_000_000
    seen = measured(page, tmp_path)
    assert_legible(seen)
    assert seen["picture"]["width"] < 900 and seen["picture"]["height"] < 1100


def test_a_page_needs_no_network_and_no_graph():
    unplaced = Finding("non-finite", "error", "a NaN", rerun=["--focus", "7"], count=3, ranks=[0, 1])
    page = render_page(Report(RUN, [unplaced]))
    assert "line unknown, 3 times, ranks 0, 1" in re.sub(r"\s*\n", "", page)
    assert "gradblame run --focus 7 train.py" in page and "<svg" not in page
    assert "no faults found" in render_page(Report(replace(RUN, ended="finished")))
    with_picture = render_page(Report(RUN, [replace(typo_finding(), graph=PICTURE)]))
    assert re.findall(r"https?://[^\"]*|url\(|src=|@import", with_picture) == ["http://www.w3.org/2000/svg"]


def test_without_pygraphviz_a_page_has_its_story_and_says_how_to_get_the_picture(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    finding = replace(typo_finding(), graph=PICTURE)
    page = render_page(Report(RUN, [finding]))
    assert "pip install pygraphviz" in page and "verdict_made" in page and "<svg" not in page


def test_a_fragment_styles_nothing_outside_itself():
    fragment = render_fragment([replace(typo_finding(), graph=PICTURE)])
    (styles,) = re.findall(r"<style>(.*?)</style>", fragment, re.S)
    selectors = [each.strip() for rule in re.findall(r"([^{}]+)\{", styles) for each in rule.split(",")]
    assert len(selectors) > 20
    assert all(
        each.startswith((".gradblame", "div.gradblame", "@media")) or each.endswith(" .gradblame") for each in selectors
    )
    assert fragment.startswith('<div class="gradblame">') and "<body" not in fragment
