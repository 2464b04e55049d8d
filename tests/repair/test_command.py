"""`gradblame fix` as a user runs it."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import gradblame, python, write

from gradblame.repair import patch
from gradblame.repair.search import Search

TRAIN = """
    import sys
    import torch

    cell = torch.nn.Linear(3, 3)
    optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
    hidden = torch.ones(3)
    for step in range(int(sys.argv[1])):
        hidden = cell(hidden).tanh()  # remembers
        optimizer.zero_grad()
        hidden.square().sum().backward()
        optimizer.step()
        print("step", step)
"""


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_stdout_is_a_diff_that_fixes_the_script(tmp_path: Path) -> None:
    script = write(tmp_path / "train.py", TRAIN)
    before = script.read_text()
    done = gradblame(tmp_path, "fix", "train.py", "4")
    assert (done.returncode, script.read_text()) == (0, before)
    assert done.stdout.startswith("--- a/train.py\n")
    for words in (
        "error[stale-graph]",
        "repair 1: detach `hidden`",
        "repair 2: reset `hidden`",
        "ran to the end (4 steps)",
    ):
        assert words in done.stderr
    subprocess.run(["git", "apply"], input=done.stdout, text=True, cwd=tmp_path, check=True)
    assert script.read_text() == before.replace("    print(", "    hidden = hidden.detach()\n    print(")
    assert python(tmp_path, "train.py", "4").returncode == 0


def test_another_option_is_written_to_a_module(tmp_path: Path) -> None:
    module = write(tmp_path / "project" / "train.py", TRAIN)
    done = gradblame(tmp_path, "fix", "--write", "--option", "2", "-m", "project.train", "4")
    assert done.returncode == 0, done.stderr
    assert module.read_text().count("hidden = torch.ones(3)") == 2
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["project", "train.py"]


@pytest.mark.parametrize(
    ("change", "arguments", "status", "words"),
    [
        (("", ""), ["train.py", "1"], 0, "nothing to repair in 1 step"),
        (("", ""), ["--option", "9", "train.py", "4"], 2, "there is no repair 9"),
        (("import sys", ""), ["train.py", "4"], 1, "NameError"),
        (("square().sum()", "argmax().float()"), ["train.py", "4"], 1, "knows no edit"),
        (('print("step", step)', "assert step < 2"), ["train.py", "4"], 1, "rejected: detach `hidden`"),
        (('print("step", step)', "assert step < 2"), ["train.py", "4"], 1, "written before these trials"),
    ],
)
def test_with_no_repair_nothing_is_written(
    tmp_path: Path, change: tuple[str, str], arguments: list[str], status: int, words: str
) -> None:
    script = write(tmp_path / "train.py", TRAIN.replace(*change))
    before = script.read_bytes()
    done = gradblame(tmp_path, "fix", "--write", *arguments)
    assert (done.returncode, done.stdout, script.read_bytes()) == (status, "", before)
    assert words in done.stderr


LIGHTNING = """
    import lightning as L
    import torch

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.rnn = torch.nn.LSTM(3, 3)
            self.state = None

        def training_step(self, batch, index):
            out, self.state = self.rnn(batch, self.state)
            return out.square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    data = torch.utils.data.DataLoader(torch.randn(8, 3), batch_size=2)
    L.Trainer(max_epochs=2, accelerator="cpu").fit(Model(), data)
"""
TRANSFORMERS = """
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 3)

        def forward(self, x):
            gate = self.layer(x).sigmoid()
            gate *= 2
            return {"loss": gate.square().mean()}

    arguments = TrainingArguments("out", max_steps=4, save_steps=1, save_total_limit=1, use_cpu=True, report_to=[])
    Trainer(Model(), arguments, train_dataset=[{"x": torch.randn(3)} for _ in range(8)]).train()
"""


@pytest.mark.parametrize(
    ("libraries", "source", "edit"),
    [
        (["lightning"], LIGHTNING, b"self.state = tuple(t.detach() for t in self.state)"),
        (["transformers", "accelerate"], TRANSFORMERS, b"gate = gate * 2"),
    ],
    ids=["lightning", "transformers"],
)
def test_a_fault_under_a_trainer_is_repaired_and_its_checkpoints_survive(
    diagnose: Callable[..., Search], tmp_path: Path, libraries: list[str], source: str, edit: bytes
) -> None:
    if not all(map(find_spec, libraries)):
        pytest.skip(f"needs {' and '.join(libraries)}")
    old = [write(tmp_path / "out" / f"checkpoint-{n}" / "model.safetensors", "trained") for n in (1, 4)]
    before = sorted([*tmp_path.rglob("*"), tmp_path / "broken.py"])
    first = diagnose(source).repairs()[0]
    assert first.outcome.finished
    assert edit in patch.diff(first.project)
    assert sorted(tmp_path.rglob("*")) == before
    assert [each.read_text() for each in old] == ["trained"] * 2
