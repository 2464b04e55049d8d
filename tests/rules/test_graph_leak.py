"""A pile of graphs is a warning while it grows, and a note once it has a bound."""

import textwrap

import pytest
from scripts import run_script

LOOP = """\
import collections
import torch
from torch import nn

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
{}
for step in range({}):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
{}
"""


@pytest.fixture
def leaks(tmp_path):
    def run(setup, body, steps=30):
        script = tmp_path / "train.py"
        script.write_text(LOOP.format(setup, steps, textwrap.indent(body, "    ")))
        outcome = run_script(script)
        assert outcome.error is None
        return outcome.findings

    return run


BOUNDED = {
    "a long window": ("kept = []", "kept = [*kept, loss][-70:]", 100),
    "slots of a dict": ("kept = {}", "kept[step % 11] = loss", 30),
    "a cache that fills once": ("kept = {}", "kept.setdefault(step % 15, model(x))", 30),
    "a cache of graphs that get no pass": ("kept = {}", "kept[step % 15] = model(x)", 30),
    "a short deque that is not yet full": ("kept = collections.deque(maxlen=50)", "kept.append(loss)", 30),
}
GROWING = {
    "a list": ("kept = []", "kept.append(loss)", 30),
    "slots for every step": ("kept = [None] * 30", "kept[step] = loss", 30),
    "every fourth step": ("kept = []", "if step % 4 == 0:\n    kept.append(loss)", 43),
    "a window that drops too little": ("kept = []", "kept.append(loss)\nif step % 3 == 2:\n    kept.pop(0)", 30),
    "a total for each epoch": ("kept = 0", "kept += loss\nif step % 15 == 14:\n    kept = 0", 45),
    "a plateau that ends": ("kept = []", "kept.append(loss)\nif step < 25:\n    del kept[:-8]", 50),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_a_plateau_is_a_note(leaks, name):
    assert [(found.kind, found.severity) for found in leaks(*BOUNDED[name])] == [("graph-leak", "note")]


@pytest.mark.parametrize("name", GROWING)
def test_growth_is_a_warning(leaks, name):
    (found,) = leaks(*GROWING[name])
    assert (found.kind, found.severity, found.names[0]) == ("graph-leak", "warning", "kept")
    assert "kept" in next(event.code for event in found.events if event.blamed)


def test_a_large_pile_is_reported_before_the_run_ends(leaks):
    (found,) = leaks("kept = []", "kept.append(loss)", 200)
    assert found.message.endswith("129 so far")
