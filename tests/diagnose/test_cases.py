"""Every case in tests/cases: the fault is blamed, the mended script is quiet, and watching changes neither."""

import ast
import json
import re
from pathlib import Path

import pytest
from scripts import run_script

CASES = sorted(path.parent for path in (Path(__file__).parents[1] / "cases").rglob("truth.json"))
TRUTHS = {case: json.loads((case / "truth.json").read_text()) for case in CASES}
FAULTY = [case for case in CASES if TRUTHS[case]["family"]]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def truth_of(case):
    for module in TRUTHS[case]["requires"]:
        pytest.importorskip(module)
    return TRUTHS[case]


def statement(case, file, line):
    tree = ast.parse((case / file).read_bytes())
    starts = [n.lineno for n in ast.walk(tree) if isinstance(n, ast.stmt) and n.lineno <= int(line) <= n.end_lineno]
    return file, max(starts, default=int(line))


def handles(name):
    """What a name is known by: `net.cells[2].v` by v, `critic.head.weight` by critic and head."""
    name = re.sub(r"\[[^][]*\]|\([^()]*\)", "", re.sub(r"""\[["'](\w+)["']\]""", r".\1", name))
    *owners, last = [part for part in re.findall(r"[^\W\d]\w*", name) if part != "self"] or [name]
    return set(owners) if owners and last in ("weight", "bias") else {last}


def assert_unchanged(watched, plain):
    assert (watched.stdout, watched.error, watched.random_state) == (plain.stdout, plain.error, plain.random_state)


@each(FAULTY)
def test_the_fault_is_blamed(case):
    truth = truth_of(case)
    watched = run_script(case / "broken.py", "deep" if truth["family"] == "wrong-backward" else "normal")
    # Garbage differs from run to run.
    if truth["family"] != "unset-memory":
        plain = run_script(case / "broken.py", None)
        assert_unchanged(watched, plain)
        shows_nothing = not (plain.error or watched.alarms or re.search(r"\b(nan|inf)\b", plain.stdout))
        if truth["family"] == "non-finite" and shows_nothing:
            pytest.skip("this build of torch rounds so that no NaN is born")
    first = watched.alarms[0]
    assert first.kind == truth["family"]
    if first.blame is None:
        first = run_script(case / "broken.py", focus=int(first.rerun[-1])).alarms[0]
    assert first.kind == truth["family"]
    assert statement(case, first.blame.file, first.blame.line) in {
        statement(case, *place.split(":")) for place in truth["blame"]
    }
    assert not truth["names"] or any(handles(a) & handles(b) for a in first.names[:3] for b in truth["names"])


@each(CASES)
def test_the_correct_script_is_quiet_and_unchanged(case):
    truth_of(case)
    plain = run_script(case / "fixed.py", None)
    assert plain.error is None
    for level in ("normal", "deep"):
        watched = run_script(case / "fixed.py", level)
        assert watched.alarms == []
        assert_unchanged(watched, plain)


@each([case for case in FAULTY if TRUTHS[case]["symptom"] == "crash" and TRUTHS[case]["family"] != "unset-memory"])
def test_at_level_light_a_crash_has_its_kind_and_no_wrong_line(case):
    truth = truth_of(case)
    (first,) = run_script(case / "broken.py", "light").alarms
    assert first.kind == truth["family"]
    if first.blame is None:
        assert first.rerun[0] == "--focus"
    else:
        assert statement(case, first.blame.file, first.blame.line) in {
            statement(case, *place.split(":")) for place in truth["blame"]
        }
