"""A verdict follows what a program does: the cases, spelt in other ways, get the same kinds and severities.

RESPELL_SEED=N tries other respellings. RESPELL_WITH=a,b applies just those rewrites.
"""

import os
import random
import re

import pytest
from casebook import Case, all_cases, correct_cases
from known_faults import expected_failure
from respelling import ALL, respell
from scripts import run_script

SEED = os.environ.get("RESPELL_SEED", "0")
REWRITES_AT_ONCE = 11
# Processes take too long, a rewrite loses the comments that silence a finding, and TorchScript is not all of Python.
CASES = [
    case
    for case in all_cases()
    if not case.truth.get("own_process") and not re.search(r"# gradblame:|torch\.jit", "".join(case.files.values()))
]
CORRECT = set(correct_cases())


class Trial:
    """One script of a case, respelt and written to a folder."""

    def __init__(self, case, script, rewrites, seed, parent):
        self.rewrites, self.level = rewrites, case.level
        sources = {name: text for name, text in case.files.items() if name.endswith(".py")}
        # The case's other script is no part of this program.
        sources.pop({"broken.py": "fixed.py", "fixed.py": "broken.py"}[script], None)
        self.respelt = respell(sources, rewrites, seed)
        texts = {name: file.text for name, file in self.respelt.items()}
        self.case = Case(case.name, case.kind, case.files | texts, case.truth)
        self.path = self.case.write(parent / str(len(list(parent.iterdir())))) / script

    def origins(self, place):
        lines = self.respelt[place.file].origins.get(place.line, ()) if place.file in self.respelt else ()
        return {(place.file, line) for line in lines}


def behaviour(outcome):
    return outcome.stdout, outcome.error and outcome.error.partition(":")[0]


def verdict(outcome):
    return sorted({(finding.kind, finding.severity) for finding in outcome.findings})


def complaint(case, original, trial, outcome):
    if verdict(outcome) != verdict(original):
        return f"{verdict(original)} became {verdict(outcome)}"
    accepted, before = case.labelled("blame"), original.alarms and original.alarms[0].blame
    if before and case.statement(before.file, before.line) in accepted:
        blame, rerun = outcome.alarms[0].blame, outcome.alarms[0].rerun
        if blame is None and rerun:
            blame = run_script(trial.path, case.level, focus=int(rerun[-1])).alarms[0].blame
        if blame is None:
            return "the blame was lost"
        # A helper that a rewrite added has no origin, and may be blamed for any of its callers.
        if trial.origins(blame) and not trial.origins(blame) & accepted:
            return f"the blame moved to {blame.file}:{blame.line}"
    return None


def scripts():
    is_default = SEED == "0" and "RESPELL_WITH" not in os.environ
    for number, case in enumerate(CASES):
        marks = [pytest.mark.one_torch] + [pytest.mark.slow] * (number % 20 > 0)
        for script in ["broken"] * bool(case.kind) + ["fixed"] * (case in CORRECT):
            known = expected_failure("respelt", f"{case.name} {script}") if is_default else []
            yield pytest.param(case, f"{script}.py", marks=marks + known, id=f"{case}-{script}")


@pytest.mark.parametrize(("case", "script"), list(scripts()))
def test_a_respelt_script_gets_the_same_verdict(case, script, tmp_path):
    if not case.can_run:
        pytest.skip("it needs another library, or another release of torch")
    original = run_script(case.write(tmp_path / "original") / script, case.level)
    prints_garbage = case.kind == "unset-memory" and script == "broken.py"

    def attempt(rewrites, seed):
        """The trial and what is wrong with its verdict, or None if the rewrites changed the program."""
        trial = Trial(case, script, rewrites, seed, tmp_path)
        outcome = run_script(trial.path, case.level)
        if behaviour(outcome) == behaviour(original) or (prints_garbage and outcome.error == original.error):
            return trial, complaint(case, original, trial, outcome)
        if behaviour(run_script(trial.path, None)) == behaviour(original) and not prints_garbage:
            return trial, f"watching changed the program: {outcome.error}"
        return None

    # A rewrite can't know every way in which a program may depend on its own names.
    for seed in (f"{SEED} {case.name} {script} {draw}" for draw in range(3)):
        drawn = random.Random(seed).sample(ALL, REWRITES_AT_ONCE)
        if result := attempt(os.environ["RESPELL_WITH"].split(",") if "RESPELL_WITH" in os.environ else drawn, seed):
            break
    assert result, f"no respelling prints the same: {tmp_path}"

    for spared in result[0].rewrites if result[1] else ():
        fewer = attempt([rewrite for rewrite in result[0].rewrites if rewrite != spared], seed)
        result = fewer if fewer and fewer[1] else result
    trial, wrong = result
    if wrong:
        pytest.fail(f"{case} with {','.join(trial.rewrites)}: {wrong}; {trial.path}", pytrace=False)


SAMPLE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(3, 1)

    def forward(self, rows):
        return torch.tanh(self.body(rows))

net = Net()
seen = 0
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(4):
    rows = torch.randn(5, 3)
    loss = (net(rows) - 1).square().mean()
    loss.backward()
    seen += 5
    if step % 2:
        opt.step()
        opt.zero_grad()
print("final", seen, [weight.tolist() for weight in net.parameters()])
"""


@pytest.mark.parametrize("rewrite", ALL)
def test_a_rewrite_changes_the_text_and_not_the_output(rewrite, tmp_path):
    case = Case("sample", None, {"fixed.py": SAMPLE}, {})
    plain, trial = (Trial(case, "fixed.py", rewrites, "0", tmp_path) for rewrites in ([], [rewrite]))
    assert trial.case.files != plain.case.files
    expected = run_script(plain.path, None)
    assert expected.error is None
    assert behaviour(run_script(trial.path, None)) == behaviour(expected)
