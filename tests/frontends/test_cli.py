import importlib.util
import os
import platform
import subprocess
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest
from support import gradblame, python, typo_finding, write

from gradblame.kinds.catalog import lesson
from gradblame.render.terminal import format_finding
from gradblame.report.codec import from_json, to_json
from gradblame.report.kinds import KINDS
from gradblame.report.model import Report, Run
from gradblame.report.ranks import from_ranks

REPORT = Report(Run("normal", 1, "exception"), [typo_finding(), replace(typo_finding(), severity="note")])


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "train.py", "print('trained')")
    write(tmp_path / "pack" / "__init__.py", "")
    write(tmp_path / "r.json", to_json(REPORT))
    write(tmp_path / "cut.json", to_json(REPORT)[:200])
    write(tmp_path / "newer.json", '{"schema": 2}')
    return tmp_path


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("run missing.py", "cannot open missing.py"),
        ("fix missing.py", "cannot open missing.py"),
        ("run -m missing", "no module named 'missing'"),
        ("run -m pack.missing", "No module named pack.missing"),
        ("run pack", "can't find '__main__' module"),
        ("run --json no/r.json train.py", "cannot write no/r.json"),
        ("run --html pack train.py", "cannot write pack: it is a folder"),
        ("run --json train.py train.py", "the name of a Python file"),
        ("run --json r --html r train.py", "the same file"),
        ("report missing.json", "cannot read missing.json"),
        ("report pack", "cannot read pack"),
        ("report r.json cut.json", "cut.json: not valid JSON"),
        ("report newer.json", "newer gradblame"),
        ("report r.json --html r.json", "also an input"),
        ("report --html newer.json r.json", "is not gradblame's HTML page"),
        ("run --json r.json train.py --old=r.json", "also an input"),
        ("run --json newer.json train.py", "is not gradblame's JSON report"),
        ("run --json - --sarif - train.py", "the same file"),
        ("explain stale_graph", "did you mean 'stale-graph'?"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_runs(folder, call, complaint):
    done = gradblame(folder, *call.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert complaint in done.stderr


@pytest.mark.parametrize("call", ["run", "run -m", "run --level loud train.py", "run --steps 0 train.py", "blame"])
def test_a_wrong_call_exits_2(folder, call):
    done = gradblame(folder, *call.split())
    assert (done.returncode, done.stdout) == (2, "") and "Usage:" in done.stderr


def test_bad_settings_get_one_line(folder):
    write(folder / "pyproject.toml", "[tool.gradblame]\nignore = ['leak']")
    done = gradblame(folder, "run", "train.py")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_without_torch_reports_can_be_read_but_nothing_is_run(folder):
    (folder / "site").mkdir()
    for name in ("gradblame", "click"):
        (folder / "site" / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    bare = {"env": {"PYTHONPATH": str(folder / "site")}}
    done = python(folder, "-S", "-m", "gradblame", "run", "train.py", **bare)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "torch is not installed" in done.stderr
    assert format_finding(typo_finding()) in python(folder, "-S", "-m", "gradblame", "report", "r.json", **bare).stdout


@pytest.mark.parametrize("call", ["--help", "explain", "report r.json", "run train.py"])
def test_nothing_heavy_is_imported_before_it_is_needed(folder, call):
    done = python(folder, "-X", "importtime", "-m", "gradblame", *call.split())
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported
    assert not imported & {"torch", "rich", "jinja2", "libcst", "pygraphviz"}


def test_report_merges_ranks_and_shows_notes_on_request(folder):
    for rank in (0, 1):
        write(folder / f"r.rank{rank}.json", to_json(from_ranks(REPORT, [rank])))
    shown = gradblame(folder, "report", "r.rank0.json", "r.rank1.json", "--html", "r.html").stdout
    assert shown.count("error[stale-graph]:") == 1 and "step 1, ranks 0-1" in shown and "note[" not in shown
    assert "verdict_made" in (folder / "r.html").read_text()
    assert "note[stale-graph]" in gradblame(folder, "report", "--notes", "r.json").stdout


@pytest.mark.parametrize("program", [["train.py"], ["--", "sh", "-c", "echo trained"]])
def test_a_dash_gives_the_report_all_of_stdout(folder, program):
    done = gradblame(folder, "run", "--json", "-", *program)
    report = from_json(done.stdout)
    assert (report.run.ended, done.stderr.splitlines()[0]) == ("finished", "trained") and not (folder / "-").exists()
    assert report.versions == {"gradblame": version("gradblame"), "python": platform.python_version()}


def test_explain_lists_the_kinds_and_gives_a_page(folder):
    assert [line.split()[0] for line in gradblame(folder, "explain").stdout.splitlines()[:-2]] == list(KINDS)
    assert gradblame(folder, "explain", "graph-leak").stdout == lesson("graph-leak")
    styled = gradblame(folder, "explain", "graph-leak", env={"FORCE_COLOR": "1"}).stdout
    assert "\x1b[" in styled and "```" not in styled


def test_a_reader_that_has_gone_is_no_error(folder):
    reading, writing = os.pipe()
    os.close(reading)
    done = gradblame(folder, "explain", stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, "")
