"""A reversible block recomputes its halves in the backward pass, and dropout draws another mask there.

Advice: Replay the random state in the recomputation (a later release's fix_random_seed), or take the dropout out.

report = "https://github.com/RobinBruegger/RevTorch/issues/3"
pins = ["revtorch==0.2.1"]
kinds = ["wrong-backward"]
fault = ["revtorch.py:67", "revtorch.py:86", "revtorch.py:132", "revtorch.py:115", "revtorch.py:33", "revtorch.py:34"]
"""

import revtorch
import torch
from torch import nn

from harness import confirm

torch.manual_seed(0)
f, g = (nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout(0.5)) for _ in range(2))  #: blame
stem, blocks = nn.Linear(8, 8), revtorch.ReversibleSequence(nn.ModuleList([revtorch.ReversibleBlock(f, g)]))
optimizer = torch.optim.Adam([*stem.parameters(), *blocks.parameters()])
for _ in range(10):
    batch = torch.randn(16, 8)
    loss = (blocks(stem(batch)) - batch).square().mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def gradient(network):
    torch.manual_seed(1)
    optimizer.zero_grad()
    network(stem(batch)).square().mean().backward()
    return f[0].weight.grad


def stored(hidden):
    first = hidden[:, :4] + f(hidden[:, 4:])
    return torch.cat([first, hidden[:, 4:] + g(first)], dim=1)


confirm(lambda: not torch.allclose(gradient(blocks), gradient(stored), atol=1e-3))
