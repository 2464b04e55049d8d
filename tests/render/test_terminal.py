import re
import shlex
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_snapshot, event, typo_finding

from gradblame.render.terminal import format_finding, format_summary
from gradblame.render.text import width_of
from gradblame.report.model import Event, Finding, Place, Report, Run, Unchecked

CALL = "            hidden = cell(batch, hidden)"
LONG = "        total = " + " + ".join(f"weight_{n} * term_{n}" for n in range(12))
LIBRARY = {"file": "/env/lib/python3.12/site-packages/memcnn/models/revop.py", "in_library": True}


def finding(*events, **more):
    blame = next((Place(e.file, e.line) for e in events if e.blamed), None)
    return Finding("stale-graph", "error", "what went wrong", blame, events=list(events), step=2, **more)


LAYOUTS = {
    "typo": typo_finding(),
    "steps-and-files": finding(
        event("made", 8, CALL, "cell(batch, hidden)", "made here", file="model.py"),
        event("passed", 1204, "    output.backward(grad)", "output.backward(grad)", "freed by this pass", **LIBRARY),
        event("kept", 31, CALL, "hidden = cell(batch, hidden)", "carried over here"),
        event("used", 31, CALL, "hidden", "used again here", step=2, blamed=True),
        count=12,
        ranks=[0, 1, 2, 5],
    ),
    "tabs-and-wide-characters": finding(
        event("written", 3, "\t\t損失 = '😀e\u0301'\t; 隠れ層 += 1", "隠れ層 += 1", "written here", blamed=True)
    ),
    "long-lines": finding(
        event("made", 5, LONG, "total", "at the start"),
        event("used", 5, LONG, "term_6", "in the middle", blamed=True),
        event("used", 5, LONG, "term_11", "at the end, with a label that is far too long to fit on any one line " * 2),
        event("failed", 6, LONG, LONG.strip(), "all of it"),
    ),
    "no-source-and-no-line": finding(
        Event("failed", "gone.py", 7, 2, "fails here"), Event("made", "gone.py", 9, None, "no columns", "  x = y  ")
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_at_80_columns(name):
    text = format_finding(LAYOUTS[name], width=80)
    assert_snapshot(f"terminal/{name}", text)
    assert max(map(width_of, text.splitlines())) <= 80


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text("ab 損\t", max_size=150), st.text("ab 損\t", max_size=150), st.integers(40, 120))
def test_the_underline_is_always_beneath_its_expression(before, after, width):
    marked = finding(event("used", 3, f"{before}CULPRIT{after}", "CULPRIT", "here", blamed=True))
    lines = format_finding(marked, width=width).splitlines()
    code, underline = lines[2:4]
    assert width_of(code[: code.index("CULPRIT")]) == underline.index("^")
    assert underline.count("^") == len("CULPRIT")
    assert max(map(width_of, lines)) <= width


def test_no_text_of_the_users_can_command_the_terminal():
    evil = "\x1b[2J\r\x07\x9b\u202e\udc80"
    marked = finding(
        event("used", 3, f"'{evil}' + x", "x", evil, file=evil, blamed=True), help=[evil], rerun=["--focus", "2"]
    )
    text = format_finding(replace(marked, message=evil), program=[evil])
    assert text.replace("\n", "").isprintable()
    code, underline = text.splitlines()[2:4]
    assert code.rindex("x") == underline.index("^")


def test_colour_adds_nothing_but_colour():
    coloured = format_finding(typo_finding(), colour=True)
    assert "\x1b[1;31merror[stale-graph]" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == format_finding(typo_finding())


def test_the_rerun_command_is_quoted_and_leaves_out_the_arguments():
    late = finding(rerun=["--level", "normal", "--focus", "1237"])
    program = ["my runs/train.py", "--name", "it's $HOME", "x" * 100]
    *_, advice, command = format_finding(late, program=program).splitlines()
    assert "your own arguments for `...`" in advice and "..." not in format_finding(late, program=program[:1])
    assert shlex.split(command) == ["gradblame", "run", "--level", "normal", "--focus", "1237", program[0], "..."]
    assert format_finding(late).endswith('with gradblame.watch(level="normal", focus=1237):')


def test_summaries():
    run = Run("normal", 900, "finished", program=["train.py"], passes=1800, watched_closely=[[1, 50], [100, 100]])
    error = typo_finding()
    warning, note = replace(error, severity="warning", kind="graph-leak", count=7), replace(error, severity="note")
    reports = [
        Report(run),
        Report(replace(run, watched_closely=[[n, n] for n in (1, 2, 64, 128, 256, 512, 800)]), [note, note]),
        Report(replace(run, level="light", watched_closely=[], ended="steps", internal_errors=1)),
        Report(Run("normal", 0, "finished")),
        Report(replace(run, steps=4, passes=4, watched_closely=[[1, 2], [3, 4]], weights=6, moved=6, baselined=1)),
        Report(replace(run, watched_closely=[], skipped_updates=2)),
        Report(replace(run, steps=1, ended="halted"), [error]),
        Report(replace(run, ranks=[0, 1]), [error, warning, note]),
    ]
    assert_snapshot("terminal/summaries", "\n".join(map(format_summary, reports)))


def test_what_saved_reports_call_unchecked_is_put_in_plain_words_that_fit_a_terminal():
    saved = {
        "values": ["meta tensors", "DTensor"],
        "writes, cuts and values in other threads": [],
        "whether the weights move": [],
        "custom Functions (see --level deep)": list("ABCDEF"),
        "custom Functions that can't be run again": ["Sampler"],
        "custom Functions that call native code": ["Kernel"],
        "copies of the weights on other ranks": ["1", "3"],
        "processes": ["python eval.py ...", "python train.py, which was killed"],
        "something {new}": ["{0}"],
    }
    unchecked = [Unchecked(what, names) for what, names in saved.items()]
    report = Report(Run("normal", 900, "finished", passes=900, watched_closely=[[1, 7]], unchecked=unchecked))
    text = format_summary(report, width=80)
    assert_snapshot("terminal/unchecked", text)
    assert max(map(len, text.splitlines())) <= 80 and format_summary(report) == " ".join(text.split())
