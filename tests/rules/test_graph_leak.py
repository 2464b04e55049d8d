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
    "a rare evaluation": ("kept = []", "if step % 20 == 0:\n    kept.append(model(x).mean())", 1600),
    "every tenth step": ("kept = []", "if step % 10 == 9:\n    kept.append(loss)", 200),
    "a window that drops too little": ("kept = []", "kept.append(loss)\nif step % 3 == 2:\n    kept.pop(0)", 30),
    "a total for each epoch": ("kept = 0", "kept += loss\nif step % 15 == 14:\n    kept = 0", 45),
    "a plateau that ends": ("kept = []", "kept.append(loss)\nif step < 25:\n    del kept[:-8]", 120),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_a_plateau_is_a_note(leaks, name):
    assert [(found.kind, found.severity) for found in leaks(*BOUNDED[name])] == [("graph-leak", "note")]


@pytest.mark.slow
@pytest.mark.parametrize("name", GROWING)
def test_growth_is_a_warning(leaks, name):
    (found,) = leaks(*GROWING[name])
    assert (found.kind, found.severity, found.names[0]) == ("graph-leak", "warning", "kept")
    assert "kept" in next(event.code for event in found.events if event.blamed)


def test_a_large_pile_is_reported_before_the_run_ends(leaks):
    (found,) = leaks("kept = []", "kept.append(loss)", 200)
    assert found.message.endswith("129 so far")


LIBRARY = """
_SEEN = []

def log(name, value):
    _SEEN.append(value)

class Meter:
    def __init__(self):
        self.total, self.history = 0, []

    def add(self, value, weight=1):
        self.total = self.total + value * weight

    def add_all(self, values):
        self.total = self.total + sum(values.values())

    def remember(self, value):
        self.history.append(value)

    def scaled(self, value):
        self.total = 0.9 * self.total + 0.1 * value.mean()
        return 2 * value
"""
# The setup, the body, and the advice.
ADVICE = {
    "a dict with a new key for each step": ("kept = {}", "kept[f's{step}'] = loss", "keep `loss.detach()`"),
    "a record": ("kept = []", "row = {'step': step, 'loss': loss}\nkept.append(row)", '`row["loss"].detach()`'),
    "a tuple": ("kept = []", "kept.append((step, loss))", "keep `loss.detach()`"),
    "a list that is made anew": ("kept = []", "kept = kept + [loss]", "keep `loss.detach()`"),
    "a total in place": ("kept = torch.zeros(())", "kept.add_(loss)", "keep `loss.detach()`"),
    "a library's total": ("kept = tools.Meter()", "kept.add(loss, weight=step)", "keep `loss.detach()`"),
    "a library's list": ("kept = tools.Meter()", "kept.remember(loss)", "keep `loss.detach()`"),
    "a library's global": ("import tools as kept", "kept.log('loss', loss)", "keep `loss.detach()`"),
    "the same, by its function": ("from tools import log as kept", "kept('loss', loss)", "keep `loss.detach()`"),
    "a dict for a library": ("kept = tools.Meter()", "row = {'a': loss}\nkept.add_all(row)", '`row["a"].detach()`'),
    "a library that is on the loss's path": (
        "kept = tools.Meter()",
        "kept.scaled(model(x)).sum().backward()",
        "call `.detach_()` on `kept.total`",
    ),
}


@pytest.mark.parametrize("name", ADVICE)
def test_the_advice_suits_the_value(leaks, tmp_path, name):
    (tmp_path / "tools.py").write_text(LIBRARY)
    (tmp_path / "pyproject.toml").write_text('[tool.gradblame]\nlibraries = ["tools.py"]')
    setup, body, advice = ADVICE[name]
    (found,) = (found for found in leaks(f"import tools\n{setup}", body, 16) if found.kind == "graph-leak")
    assert found.severity == "warning" and advice in found.help[0]
    assert "kept" in next(event.code for event in found.events if event.blamed)
    assert any(event.in_library for event in found.events) == ("tools" in setup)


AS_DATA = "kept.append(model(x))\nx = x + 0.01 * kept[-1].detach()\n"


def test_graphs_whose_values_are_used_as_data_leak_only_if_they_are_never_let_go(leaks):
    assert leaks("kept = []", AS_DATA + "if step % 25 == 24:\n    kept.clear()", 70) == []
    assert [found.severity for found in leaks("kept = []", AS_DATA, 70)] == ["warning"]
