"""`--baseline`, `--sarif`, `--table` and `--pdb` on real training."""

import json
import sys

import pytest
from support import TIME_LIMIT_S, environment, gradblame, write

from gradblame.report.files import read_report

pytestmark = pytest.mark.slow

TRAINING = """
import torch
def train(steps):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, steps + 1):
        old = model.weight.clone()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
        print("updated", step)
"""
NAN = """
import multiprocessing, torch
def in_child(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
def train():
    w = torch.ones(1, requires_grad=True)
    for step in (1, 2):
        (-w).sqrt().sum().backward()
    print("went on")
"""


@pytest.mark.one_torch
def test_a_baseline_hides_the_known_finding_after_it_has_moved_but_not_a_new_one(tmp_path):
    write(tmp_path / "train.py", TRAINING + "train(6)")
    first = gradblame(tmp_path, "run", "--json", "known.json", "--sarif", "r.sarif", "--table", "train.py")
    [result] = json.loads((tmp_path / "r.sarif").read_text())["runs"][0]["results"]
    assert result["ruleId"] == "stale-grad"
    table = gradblame(tmp_path, "report", "--table", "known.json").stdout
    for text in (first.stderr, table):
        assert ["model", "5"] in [line.split()[:2] for line in text.splitlines()]
        assert "updated by `optimizer`, lr now 1.0e-02" in text

    # The new fault is in a child, which has the baseline too.
    ending = "in_child(lambda: (old(6), train()))"
    write(tmp_path / "train.py", "# moved\n\n" + TRAINING + "train(6)\nold = train\n" + NAN + ending)
    done = gradblame(tmp_path, "run", "--baseline", "known.json", "--halt", "--json", "r.json", "train.py")
    report = read_report(tmp_path / "r.json")
    assert (done.returncode, done.stdout.count("updated"), "went on" in done.stdout) == (1, 12, False)
    assert ([finding.kind for finding in report.findings], report.run.baselined) == (["non-finite"], 1)
    assert "stale-grad" not in done.stderr and "1 finding in the baseline" in done.stderr


@pytest.mark.one_torch
def test_a_known_finding_fails_nothing_and_opens_no_debugger(tmp_path):
    write(tmp_path / "train.py", NAN + "train()")
    gradblame(tmp_path, "run", "--json", "known.json", "train.py")
    done = gradblame(tmp_path, "run", "--baseline", "known.json", "--strict", "--pdb", "train.py")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "went on\n", 1)


@pytest.mark.parametrize(
    ("text", "flags", "complaint"),
    [
        ('{"schema": 1, "run": {"lev', [], "known.json: not valid JSON"),
        ('{"version": "2.1.0", "runs": []}', [], "not a gradblame report"),
        (None, [], "cannot read known.json"),
        ('{"schema": 1, "run": {"level": "deep", "steps": 1, "ended": "steps"}}', ["--json", "known.json"], "an input"),
    ],
)
def test_a_bad_baseline_gets_one_line_before_anything_runs(tmp_path, text, flags, complaint):
    write(tmp_path / "train.py", "print('trained')")
    if text:
        write(tmp_path / "known.json", text)
    done = gradblame(tmp_path, "run", "--baseline", "known.json", *flags, "train.py")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and complaint in done.stderr
    assert text is None or (tmp_path / "known.json").read_text() == text


def debugged(folder, source, *commands):
    """The run, and what the debugger answered to each command."""
    write(folder / "train.py", source)
    done = gradblame(folder, "run", "--pdb", "train.py", input="".join(f"{command}\n" for command in commands))
    return done, [answer.strip() for answer in done.stdout.split("(Pdb) ")]


def test_pdb_opens_in_the_users_frame_before_the_update_and_can_step(tmp_path):
    is_unchanged = "p torch.equal(old, model.weight)"
    done, answers = debugged(tmp_path, TRAINING + "train(5)", "p step", is_unchanged, "n", "n", is_unchanged, "c")
    assert "train.py(" in answers[0] and ")train()" in answers[0] and f"updated {answers[1]}" not in answers[0]
    assert (answers[2], answers[5], done.returncode) == ("True", "False", 0)
    assert answers[6].endswith("updated 5") and done.stderr.count("[stale-grad]:") == 1


def test_the_end_of_piped_commands_lets_the_training_go_on(tmp_path):
    done, answers = debugged(tmp_path, NAN + "train()", "p 40 + step")
    assert (answers[1], answers[-1], done.returncode) == ("41", "went on", 0)


def test_pdb_after_a_crash_opens_at_the_users_last_line(tmp_path):
    source = "import torch\ndef fail(answer=42):\n    torch.ones(1).sum().backward()\nfail()"
    done, answers = debugged(tmp_path, source, "p answer", "c")
    assert "train.py(3)fail()" in answers[0] and (answers[1], done.returncode) == ("42", 1)


def test_pdb_on_a_terminal_opens_in_a_child_and_quitting_halts_the_job(tmp_path):
    pexpect = pytest.importorskip("pexpect")
    write(
        tmp_path / "train.py",
        NAN + "in_child(train)\nprint('went on')",
    )
    command = ["-m", "gradblame", "run", "--pdb", "train.py"]
    with pexpect.spawn(
        sys.executable, command, cwd=tmp_path, env=environment(NO_COLOR="1"), timeout=TIME_LIMIT_S, encoding="utf-8"
    ) as terminal:
        terminal.expect_exact("error[non-finite]")
        terminal.expect_exact("(Pdb) ")
        terminal.sendline("p 1000 + step")
        assert terminal.expect_exact(["1001", "(Pdb) "]) == 0
        terminal.sendline("q")
        rest = terminal.read()
    assert terminal.exitstatus == 1 and "Halted" in rest and "went on" not in rest and "error[" not in rest
