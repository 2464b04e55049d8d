"""Every case in tests/cases: the fault is blamed, the mended script is quiet, and watching changes neither."""

import re

import pytest
import scripts
from casebook import all_cases

CASES = all_cases()


def each(cases, slow=lambda case: False):
    def marks(case):
        if case.truth.get("own_process"):
            return [pytest.mark.slow, pytest.mark.one_torch]
        return [pytest.mark.slow] if slow(case) else []

    return pytest.mark.parametrize("case", [pytest.param(case, marks=marks(case)) for case in cases], ids=str)


@pytest.fixture
def run(case, tmp_path):
    for module in case.truth["requires"]:
        pytest.importorskip(module)
    runner = scripts.run_process if case.truth.get("own_process") else scripts.run_script
    folder = case.write(tmp_path)
    return lambda script, level, **options: runner(folder / script, level, **options)


def handles(name):
    """What a name is known by: `net.cells[2].v` by v, `critic.head.weight` by critic and head."""
    name = re.sub(r"\[[^][]*\]|\([^()]*\)", "", re.sub(r"""\[["'](\w+)["']\]""", r".\1", name))
    *owners, last = [part for part in re.findall(r"[^\W\d]\w*", name) if part != "self"] or [name]
    return set(owners) if owners and last in ("weight", "bias") else {last}


def assert_unchanged(watched, plain):
    assert (watched.stdout, watched.error, watched.random_state) == (plain.stdout, plain.error, plain.random_state)


def is_the_fault(case, finding):
    if finding.kind != case.kind:
        return False
    if finding.blame is None:
        return finding.rerun[0] == "--focus"
    return case.statement(finding.blame.file, finding.blame.line) in case.labelled("blame")


def brief(findings):
    return [f"{found.kind} at {found.blame}: {found.message}" for found in findings]


@each(case for case in CASES if case.kind)
def test_the_fault_is_blamed(case, run):
    watched = run("broken.py", case.level)
    # Garbage differs from run to run.
    if case.kind != "unset-memory":
        plain = run("broken.py", None)
        assert_unchanged(watched, plain)
        shows_nothing = not (plain.error or watched.alarms or re.search(r"\b(nan|inf)\b", plain.stdout))
        if case.kind == "non-finite" and shows_nothing:
            pytest.skip("this build of torch rounds so that no NaN is born")
    assert watched.alarms, f"missed; notes: {brief(watched.findings)}"
    if watched.alarms[0].blame is None:
        assert is_the_fault(case, watched.alarms[0]), brief(watched.alarms)
        watched = run("broken.py", case.level, focus=int(watched.alarms[0].rerun[-1]))

    first, *others = watched.alarms
    assert first.blame and is_the_fault(case, first), brief(watched.alarms)
    names = case.truth["names"]
    assert not names or any(handles(a) & handles(b) for a in first.names[:3] for b in names), first.names
    if shows := case.labelled("shows"):
        assert shows & {case.statement(event.file, event.line) for event in first.events}
    advice = " ".join(text for found in watched.alarms for text in (*found.help, *found.notes))
    assert not [wrong for wrong in case.truth.get("never_says", ()) if re.search(wrong, advice)], advice
    extra = [found for found in others if found.kind not in case.truth.get("also", ())]
    assert not extra, f"beside {brief([first])}: {brief(extra)}"


@each(CASES, slow=lambda case: case.kind)
def test_the_correct_script_is_quiet_and_unchanged(case, run):
    plain = run("fixed.py", None)
    assert plain.error is None
    for level in ("normal", "deep"):
        watched = run("fixed.py", level)
        assert not watched.alarms, f"at level {level}: {brief(watched.alarms)}"
        assert_unchanged(watched, plain)


@each(case for case in CASES if case.truth.get("error") and case.kind != "unset-memory")
def test_at_level_light_a_crash_has_its_kind_and_no_wrong_line(case, run):
    (found,) = run("broken.py", "light").alarms
    assert is_the_fault(case, found), brief([found])


def test_no_two_cases_share_a_name():
    assert len({case.name for case in CASES}) == len(CASES)
