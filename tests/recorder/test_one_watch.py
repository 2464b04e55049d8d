"""`run`, `record` and `fix` are choices of trackers on one watch."""

import pytest
from support import gradblame, write

from gradblame.compare.files import read_recording

pytestmark = pytest.mark.slow

# It fails unless it finds each hook exactly once, inside a watch of its own and outside it.
COUNTING = """
import gradblame
import torch
from torch.optim import optimizer as hooks

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

def learn():
    engine, patches = torch.autograd._engine_run_backward, 0
    while engine is not torch.autograd.graph._engine_run_backward:
        engine, patches = engine.__wrapped__, patches + 1
    before, after = len(hooks._global_optimizer_pre_hooks), len(hooks._global_optimizer_post_hooks)
    counts = patches, before, after, torch._C._len_torch_function_stack()
    assert counts == (1, 1, 1, 1), counts
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()

learn()
with gradblame.watch():
    learn()
learn()
"""
CARRIES_STATE = """
import gradblame
import torch

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
hidden = torch.zeros(2)
with gradblame.watch():
    for step in range(4):
        hidden = torch.tanh(model(hidden))
        optimizer.zero_grad()
        hidden.sum().backward()
        optimizer.step()
"""


@pytest.mark.parametrize("command", ["run", "record -o train.rec", "fix"])
def test_each_hook_is_installed_once(command, tmp_path):
    write(tmp_path / "train.py", COUNTING)
    done = gradblame(tmp_path, *command.split(), "train.py")
    assert done.returncode == 0 and "3 steps" in done.stderr, done.stderr
    if command.startswith("record"):
        steps = read_recording(tmp_path / "train.rec").processes[0].steps
        assert [(step.number, len(step.changes), bool(step.values)) for step in steps] == [
            (number, 2, True) for number in (1, 2, 3)
        ]


@pytest.mark.one_torch
def test_a_script_with_a_watch_of_its_own_is_repaired(tmp_path):
    write(tmp_path / "train.py", CARRIES_STATE)
    done = gradblame(tmp_path, "fix", "train.py")
    assert done.returncode == 0 and "hidden.detach()" in done.stdout, done.stderr
