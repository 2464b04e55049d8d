"""Whole reports, as the user reads them."""

import re
from pathlib import Path

import pytest
from casebook import all_cases
from checking import check_source
from scripts import run_script
from support import SNAPSHOTS, assert_snapshot

from gradblame.render.replayed import format_replayed
from gradblame.render.terminal import format_finding, format_summary

ROOT = Path(__file__).parents[2]
LIBRARIES = {"reversible_skip": "memcnn", "spiking_unet": "spikingjelly"}
# A case's report is compared if it has a snapshot. To add one, create the empty file and update the snapshots.
STORIES = [case for case in all_cases() if (SNAPSHOTS / f"reports/{case.name}.txt").exists()]


def report_of(script, level="normal"):
    (finding,) = run_script(script, level).alarms
    return format_finding(finding, width=100, program=(script.name,))


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(example):
    pytest.importorskip(LIBRARIES.get(example.stem, "torch"))
    assert_snapshot(f"reports/{example.stem}", report_of(example))


@pytest.mark.parametrize("case", STORIES, ids=str)
def test_case(case, tmp_path):
    if not case.can_run:
        pytest.skip("it needs another library")
    assert_snapshot(f"reports/{case.name}", report_of(case.write(tmp_path) / "broken.py", case.level))


def test_the_readme_opens_with_a_real_report():
    shown = re.search(r"^error\[.*?(?=\n```)", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    assert shown[0].replace("examples/", "") == report_of(ROOT / "examples/cyclegan_typo.py")


def test_the_tutorial_shows_what_its_script_gives(tmp_path):
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    script = tmp_path / "train.py"
    script.write_text(re.search(r"```python\n(.*?)```", tutorial, re.DOTALL)[1])
    assert report_of(script) in tutorial
    script.write_text(script.read_text().replace("cell(frame, hidden)", "cell(frame, hidden).detach()"))
    assert report_of(script).partition("\n  -->")[0] in tutorial
    script.write_text(script.read_text().replace(").detach()", ")") + "    hidden = hidden.detach()\n")
    assert format_summary(run_script(script).report) in tutorial


def test_the_page_on_checking_shows_what_its_script_gives(tmp_path):
    page = (ROOT / "docs/checking.md").read_text()
    source = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert format_replayed(check_source(tmp_path, source), False, 100, False) in page
    repaired = check_source(tmp_path, source.replace(".detach()", ""))
    assert "the gradients of steps 1-3 are exact" in format_replayed(repaired, False, 100, False)
