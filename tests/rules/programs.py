"""Short training programs for the rules on cuts and losses. `$` stands for each spelling in turn."""

import textwrap

from scripts import run_script

PRELUDE = """\
import copy, math
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical, Normal, Uniform

def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))

def update(loss, optimizer=None):
    optimizer = optimizer or opt
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

x, y, labels = torch.randn(16, 4), torch.randn(16, 4), torch.arange(16) % 4
a, b, s = mlp(), mlp(), nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
"""


def spelt(programs):
    """Name, source and spelling, for `parametrize`."""
    return [(name, spelling) for name, (_, *spellings) in programs.items() for spelling in spellings or [""]]


def run(folder, source, spelling="", **options):
    """The outcome, and the lines that are marked `#: blame`."""
    text = PRELUDE + textwrap.dedent(source).replace("$", spelling)
    (folder / "train.py").write_text(text)
    blamed = [number for number, line in enumerate(text.splitlines(), 1) if line.endswith("#: blame")]
    return run_script(folder / "train.py", **options), blamed


def only_alarm(folder, source, spelling="", kind="cut-gradient", **options):
    outcome, blamed = run(folder, source, spelling, **options)
    assert [found.kind for found in outcome.alarms] == [kind], (outcome.error, outcome.findings)
    assert outcome.alarms[0].blame.line in blamed
    return outcome.alarms[0]


def assert_quiet(folder, source, spelling="", **options):
    outcome, _ = run(folder, source, spelling, **options)
    assert (outcome.error, outcome.alarms) == (None, []), (outcome.error, [found.message for found in outcome.alarms])
    return outcome.findings
