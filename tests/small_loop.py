"""One small training loop, into which the tests put their own lines."""

import textwrap

from checking import check_source

_LOOP = """\
import math
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
net = nn.ModuleDict({{"stem": nn.Linear(6, 8), "body": nn.Linear(8, 8), "head": nn.Linear(8, 3)}})
stem, body, head = net.values()
optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
{setup}
for step in range(3):
    x, y = torch.randn(5, 6), torch.randint(3, (5,))
    h = stem(x).tanh()
    extra = 0
{forward}
    loss = F.cross_entropy(head(h), y) + extra
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item(), torch.rand(1).item(), sum(p.sum().item() for p in net.parameters()))
"""


def loop(forward, setup=""):
    """`forward` computes a new `h` from `h`, or an `extra` term."""
    return _LOOP.format(setup=textwrap.dedent(setup), forward=textwrap.indent(textwrap.dedent(forward), "    "))


def checked(folder, source, **options):
    """The report, which must be of steps that were all replayed."""
    report = check_source(folder, source, **options)
    assert report.replayed.not_checked == []
    assert report.replayed.trusted_steps == report.replayed.steps != []
    return report


def marked(source):
    """The numbers of the lines that end with `# <-`."""
    return [number for number, line in enumerate(textwrap.dedent(source).split("\n"), 1) if line.endswith("# <-")]
