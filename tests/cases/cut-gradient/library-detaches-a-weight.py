r"""A library detaches the weight that it is given, so the weight never learns.

Repair: Patch the library to keep the graph.

severity = "warning"
remedy = "none"
advises = ['kit/lib\.py:2']
"""

import torch
from torch import nn

from kit import lib  #: broken
#+ from kit import patched as lib

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x = torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
for step in range(4):
    update(opt, lib.scaled(b(a(x)), s).mean())  #: blame

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")


#== kit/lib.py -> kit/patched.py
def scaled(x, weight):
    return x * weight.detach().exp()  #: broken shows
    #+ return x * weight.exp()


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
