"""Reports that a release wrote open whole in every later one. The files in released/ are never edited."""

import json
from pathlib import Path

import pytest
from support import gradblame

from gradblame.render.terminal import format_finding
from gradblame.report.codec import to_json
from gradblame.report.files import read_report

SAVED = sorted((Path(__file__).parent / "released").glob("*/*.json"))


def assert_holds(whole, part):
    if isinstance(part, dict):
        for key, value in part.items():
            assert_holds(whole[key], value)
    elif isinstance(part, list):
        for ours, saved in zip(whole, part, strict=True):
            assert_holds(ours, saved)
    else:
        assert whole == part


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_nothing_is_lost_in_reading(path):
    report = read_report(path)
    assert_holds(json.loads(to_json(report)), json.loads(path.read_text()))
    for finding in report.findings:
        shown = " ".join(format_finding(finding, width=120).split())
        assert all(" ".join(text.split()) in shown for text in (finding.message, *finding.help, *finding.notes))


def test_the_command_shows_each_kind_of_the_first_release(tmp_path):
    done = gradblame(tmp_path, "report", "--html", "page.html", *map(str, SAVED))
    kinds = {path.stem.partition("--")[0] for path in SAVED if path.parent.name == "961572b"}
    assert done.returncode == 0
    assert len(kinds) == 11
    assert all(f"[{kind}]" in done.stdout and kind in (tmp_path / "page.html").read_text() for kind in kinds)
