"""Every case in tests/cases: the fault is blamed, the repaired script is quiet, and watching changes neither."""

import re
from dataclasses import replace

import pytest
import scripts
from advice_names import unknown_names
from casebook import all_cases, case_named, correct_cases
from known_faults import expected_failure

from gradblame.render.terminal import format_finding

CASES = all_cases()


def each(cases, test="", slow=lambda case: False):
    def marks(case):
        if case.truth.get("own_process"):
            return [pytest.mark.slow, pytest.mark.one_torch]
        return [pytest.mark.slow] * bool(slow(case)) + expected_failure(test, case.name)

    return pytest.mark.parametrize("case", [pytest.param(case, marks=marks(case)) for case in cases], ids=str)


@pytest.fixture
def run(case, tmp_path):
    if not case.can_run:
        pytest.skip("it needs another library, or another release of torch")
    runner = scripts.run_process if case.truth.get("own_process") else scripts.run_script
    folder = case.write(tmp_path)
    return lambda script, level, **options: runner(folder / script, level, **options)


def handles(name):
    """What a name is known by: `net.cells[2].v` by v, `critic.head.weight` by critic and head."""
    name = re.sub(r"\[[^][]*\]|\([^()]*\)", "", re.sub(r"""\[["'](\w+)["']\]""", r".\1", name))
    *owners, last = [part for part in re.findall(r"[^\W\d]\w*", name) if part != "self"] or [name]
    return set(owners) if owners and last in ("weight", "bias") else {last}


def assert_unchanged(watched, plain):
    assert watched.error == plain.error, watched.stderr
    assert (watched.stdout, watched.random_state) == (plain.stdout, plain.random_state)


def is_the_fault(case, finding):
    if finding.kind != case.kind:
        return False
    if finding.blame is None:
        return finding.rerun[0] == "--focus"
    return case.statement(finding.blame.file, finding.blame.line) in case.labelled("blame")


def brief(findings):
    return [f"{found.severity} {found.kind} at {found.blame}: {found.message}" for found in findings]


def assert_diagnosed(case, run, watched, level):
    """`watched` is the outcome of the broken script at that level."""
    truth = case.truth
    assert watched.alarms, f"missed; notes: {brief(watched.findings)}"
    if watched.alarms[0].blame is None:
        assert is_the_fault(case, watched.alarms[0]), brief(watched.alarms)
        assert truth.get("needs_focus") or level == "light", "the line is found only with --focus"
        watched = run("broken.py", case.level, focus=int(watched.alarms[0].rerun[-1]))

    first = watched.alarms[0]
    assert first.blame and is_the_fault(case, first), brief(watched.alarms)
    assert first.severity == truth.get("severity", "error" if truth["error"] else first.severity)
    assert first.step == truth.get("step", first.step)
    names = truth["names"]
    assert not names or any(handles(a) & handles(b) for a in first.names[:3] for b in names), first.names
    assert_story(case, first)
    assert_words(case, watched.alarms)
    assert_remedy(case, first)
    assert unknown_names(first, case.files) == [], first.help
    declared = {"note": truth.get("notes", ())}
    others = [found for found in watched.findings if found is not first]
    extra = [each for each in others if each.kind not in (*truth.get("also", ()), *declared.get(each.severity, ()))]
    assert not extra, f"beside {brief([first])}: {brief(extra)}"


def assert_story(case, finding):
    if shows := case.labelled("shows"):
        assert shows & {case.statement(event.file, event.line) for event in finding.events}
    for event in finding.events:
        if event.file in case.files:
            assert event.in_library == case.is_library(event.file), event


def assert_words(case, alarms):
    report = " ".join(format_finding(alarms[0], width=200).split())
    assert [pattern for pattern in case.truth.get("says", ()) if not re.search(pattern, report)] == [], report
    advice = "\n".join(alarms[0].help)
    assert [pattern for pattern in case.truth.get("advises", ()) if not re.search(pattern, advice)] == [], advice
    words = " ".join(text for found in alarms for text in words_of(found))
    assert [pattern for pattern in case.truth.get("never_says", ()) if re.search(pattern, words)] == [], words


def words_of(finding):
    """Without the program's code, which the report also shows."""
    yield finding.message
    yield from (event.text for event in finding.events)
    yield from (f"help: {text}" for text in finding.help)
    yield from (f"note: {text}" for text in finding.notes)


def assert_remedy(case, finding):
    remedies, expected = [type(remedy).__name__ for remedy in finding.remedies] or ["none"], case.truth.get("remedy")
    assert expected in (None, remedies[0]), remedies
    assert "UseName" not in remedies or expected == "UseName", "it suggests a typo where there is none"
    if expected == "Rewrite":
        at, lines = finding.remedies[0].at, case.files["broken.py"].split("\n")
        rewritten = lines[at.line - 1][: at.column] + finding.remedies[0].new + lines[at.end_line - 1][at.end_column :]
        assert [*lines[: at.line - 1], rewritten, *lines[at.end_line :]] == case.files["fixed.py"].split("\n")


@each(case for case in CASES if case.kind)
def test_the_fault_is_blamed(case, run):
    outcomes = {level: run("broken.py", level) for level in case.levels}
    # Garbage differs from run to run.
    if case.kind != "unset-memory":
        watched, plain = outcomes[case.level], run("broken.py", None)
        for outcome in outcomes.values():
            assert_unchanged(outcome, plain)
        assert bool(plain.error) == bool(case.truth["error"]), plain.error
        shows_nothing = not (plain.error or watched.alarms or re.search(r"\b(nan|inf)\b", plain.stdout))
        if case.kind == "non-finite" and shows_nothing:
            pytest.skip("this build of torch rounds so that no NaN appears")
    for level, watched in outcomes.items():
        assert_diagnosed(case, run, watched, level)


def postponed(case):
    files = {name: re.sub(r"(?m)^LATE = \d+$", "LATE = 1237", text) for name, text in case.files.items()}
    assert files != case.files
    return replace(case, files=files)


@each((postponed(case) for case in CASES if case.name.startswith("late-")), slow=lambda case: True)
def test_a_fault_that_begins_at_step_1237_is_blamed(case, run):
    for level in case.levels:
        assert_diagnosed(case, run, run("broken.py", level), level)


@each(correct_cases(), "quiet", slow=lambda case: case.kind)
def test_the_correct_script_is_quiet_and_unchanged(case, run):
    plain = run("fixed.py", None)
    assert plain.error is None, plain.stderr
    notes = set(case.truth.get("notes", ()))
    for level, declared in (("normal", notes), ("deep", notes.union(case.truth.get("deep_notes", ())))):
        watched = run("fixed.py", level)
        assert not watched.alarms, f"at level {level}: {brief(watched.alarms)}"
        assert {note.kind for note in watched.findings} == declared, f"at level {level}: {brief(watched.findings)}"
        assert_unchanged(watched, plain)


@each((case for case in CASES if case.truth.get("error") and case.kind != "unset-memory"), "light")
def test_at_level_light_a_crash_has_its_kind_and_no_wrong_line(case, run):
    (found,) = run("broken.py", "light").alarms
    is_fallback = found.blame and case.statement(found.blame.file, found.blame.line) in case.labelled("light")
    assert is_the_fault(case, found) or (found.kind == case.kind and is_fallback), brief([found])


def test_no_two_cases_share_a_name():
    assert len({case.name for case in CASES}) == len(CASES)


def test_a_spelling_replaces_the_line_above_it_and_keeps_its_marks():
    first, second = case_named("column-against-a-flat-target"), case_named("column-against-a-flat-target.2")
    assert "loss = F.mse_loss(column, flat)\n" in first.files["broken.py"]
    assert "    loss = (flat - 2 * column).abs().mean()\n" in second.files["broken.py"]
    assert "    loss = (flat - (2 * column).squeeze(1)).abs().mean()\n" in second.files["fixed.py"]
    assert "mse_loss" not in second.files["broken.py"] + second.files["fixed.py"]
    assert second.truth["blame"] == first.truth["blame"]
