"""What a trial may do to the user's files, and how it ends."""

from __future__ import annotations

import os
import socket
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from support import python, write

from gradblame.repair.search import Budget, Search
from gradblame.report.model import Level
from gradblame.settings import Options, Permissions
from gradblame.trials.outcome import Limits, TrialRequest
from gradblame.trials.runner import TrialRunner

Diagnose = Callable[..., Search]
SETUP = """
import os, torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

def learn(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
CARRIES_STATE = """
hidden = torch.zeros(2)
for step in range(3):
    save()
    hidden = torch.tanh(model(hidden))
    learn(hidden.sum())
save()
"""
SAVERS = {
    "torch": "torch.save(model.state_dict(), PATH); model.load_state_dict(torch.load(PATH, mmap=True))",
    "torchscript": "torch.jit.script(model).save(PATH); torch.jit.load(PATH)",
    "staged": "torch.save(model.state_dict(), 'new.tmp'); os.remove(PATH); os.rename('new.tmp', PATH)",
    "safetensors": "from safetensors import torch as st; st.save_file(model.state_dict(), PATH); st.load_file(PATH)",
}


@pytest.mark.parametrize(("saver", "absolute"), [("torch", False), *((saver, True) for saver in SAVERS)])
def test_a_checkpoint_survives(diagnose: Diagnose, tmp_path: Path, saver: str, absolute: bool) -> None:
    if saver == "torchscript" and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    if saver == "safetensors":
        pytest.importorskip("safetensors")
    checkpoint = write(tmp_path / "runs" / "best.pt", "a week of training")
    path = str(checkpoint) if absolute else "runs/best.pt"
    search = diagnose(f"{SETUP}PATH = {path!r}\ndef save():\n    {SAVERS[saver]}\n{CARRIES_STATE}")
    assert search.repairs()[0].outcome.finished
    assert checkpoint.read_text() == "a week of training"
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["best.pt", "broken.py", "runs"]


def test_one_trial_does_not_resume_from_another(diagnose: Diagnose) -> None:
    saving = "assert not os.path.exists('last.pt')\ndef save():\n    torch.save({}, 'last.pt')\n"
    assert diagnose(SETUP + saving + CARRIES_STATE).repairs()


def test_data_loader_workers_read_the_users_data(diagnose: Diagnose, tmp_path: Path) -> None:
    if sys.platform != "linux":
        pytest.skip("elsewhere workers are spawned, and the script would need a main guard")
    write(tmp_path / "data.txt", "1 2")
    script = """
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 3
            def __getitem__(self, index):
                return torch.tensor([float(word) for word in open("data.txt").read().split()])
        for batch in torch.utils.data.DataLoader(Rows(), num_workers=1):
            learn(model(batch).sum())
    """
    outcome = diagnose(SETUP + textwrap.dedent(script)).original.outcome
    assert (outcome.failure, outcome.steps) == (None, 3), outcome.said


def test_a_checkpoint_survives_a_spawned_process(diagnose: Diagnose, tmp_path: Path) -> None:
    checkpoint = write(tmp_path / "best.pt", "a week of training")
    script = """
        import torch

        def save(rank):
            torch.save("new", "best.pt")

        if __name__ == "__main__":
            torch.multiprocessing.spawn(save)
            assert torch.load("best.pt") == "new"
    """
    outcome = diagnose(script).original.outcome
    assert outcome.failure is None, outcome.said
    assert checkpoint.read_text() == "a week of training"


ENDLESS = SETUP + "while True:\n    learn(model(torch.ones(2)).square().sum())\n"
STUBBORN = ENDLESS.replace("    learn(", "    try: learn(") + "    except BaseException: pass\n"


@pytest.mark.parametrize("script", [ENDLESS, STUBBORN], ids=["plain", "catching everything"])
def test_an_endless_script_is_stopped(diagnose: Diagnose, script: str) -> None:
    by_steps = diagnose(script, steps=5).original.outcome
    by_time = diagnose(script, Budget(diagnosis_seconds=0)).original.outcome
    assert (by_steps.failure, by_steps.finished, by_steps.measures.update_count) == (None, False, 5)
    assert (by_time.failure, by_time.finished) == (None, False)


@pytest.mark.parametrize(
    ("script", "failure"),
    [
        ("import time\ntime.sleep(600)\n", "still running"),
        ("import os\nos.abort()\n", "killed by signal"),
        ("import sys\nsys.exit(3)\n", "exit status 3"),
        ("input()\n\n", "EOFError"),
        ("def broken(:\n\n", "SyntaxError"),
    ],
)
def test_a_script_that_hangs_or_dies_has_failed(diagnose: Diagnose, script: str, failure: str) -> None:
    budget = Budget(deadline=0.5) if "sleep" in script else None
    assert failure in (diagnose(script, budget).original.outcome.failure or "")


def test_an_unseeded_script_gives_the_same_numbers_forked_or_afresh(runner: TrialRunner, tmp_path: Path) -> None:
    drawing = "import random, numpy\nscale = random.random() + numpy.random.default_rng().random()\n"
    script = write(tmp_path / "train.py", SETUP + drawing + "learn(model(torch.randn(2)).sum() * scale)\n")
    request = TrialRequest(Options(script=str(script), program=("train.py",)), Limits(1, 100, None, 200))
    with TrialRunner(Permissions(), fork=False) as afresh:
        outcomes = [each.run(request, str(tmp_path)) for each in (runner, afresh)]
    assert outcomes[0].measures.passes[0].losses == outcomes[1].measures.passes[0].losses


def test_the_runner_leaves_nothing_behind(tmp_path: Path) -> None:
    (tmp_path / "tmp").mkdir()
    write(tmp_path / "train.py", "import tempfile\ntempfile.mkdtemp()\n")
    done = python(tmp_path, "-m", "gradblame", "fix", "train.py", env={"TMPDIR": str(tmp_path / "tmp")})
    assert (done.returncode, done.stdout) == (0, "")
    assert "no backward pass" in done.stderr
    assert os.listdir(tmp_path / "tmp") == []


def test_the_time_limit_starts_at_the_first_pass(diagnose: Diagnose) -> None:
    late = "import time\ntime.sleep(3.1)\nfor step in range(6):\n    learn(model(torch.ones(2)).sum())\n"
    assert diagnose(SETUP + late, Budget(diagnosis_seconds=3)).original.outcome.finished


def test_a_failure_is_blamed_on_the_sandbox_only_if_that_refused_something(diagnose: Diagnose) -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        connects = f"import socket\nsocket.create_connection({server.getsockname()})\n"
        assert "--allow-network" in diagnose(connects).original.outcome.sandbox_fault
    outcome = diagnose("open('missing')\n\n").original.outcome
    assert outcome.failure and outcome.sandbox_fault is None


@pytest.mark.parametrize("level", ["light", "normal"])
def test_a_weight_keeps_its_key_through_an_edit_and_updates_by_hand(
    runner: TrialRunner, tmp_path: Path, level: Level
) -> None:
    program = """
        import torch
        first, second = torch.nn.Linear(2, 2).double(), torch.nn.Linear(2, 2).double()
        bare = torch.ones(2, dtype=torch.float64, requires_grad=True)
        for step in range(3):
            ({loss}).sum().backward()
            for weight in (first.weight, bare):
                weight.data = weight.data - 0.1 * weight.grad
    """
    keys = []
    for loss in ("first(second(bare))", "second(first(bare))"):
        script = write(tmp_path / "train.py", textwrap.dedent(program).format(loss=loss))
        options = Options(level=level, script=str(script), program=("train.py",))
        measures = runner.run(TrialRequest(options, Limits(9, 100, None, 200)), str(tmp_path)).measures
        assert sorted(leaf.name for leaf in measures.changed) == ["`bare`", "`first.weight`"]
        assert measures.passes[0].leaves == measures.passes[2].leaves
        keys.append({leaf.name: leaf.key for leaf in measures.passes[0].leaves})
    assert keys[0] == keys[1] and len(keys[0]) == 5
