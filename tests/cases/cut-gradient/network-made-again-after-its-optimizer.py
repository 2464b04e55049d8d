"""One network is made again after the optimizer was built, which keeps the old weights.

Repair: Give the new weights to the optimizer.

severity = "warning"
notes = ["cut-gradient"]
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)


def build():
    return mlp()


a = build()  #: blame
#| a = copy.deepcopy(a)
#+ opt.add_param_group({"params": a.parameters()})
for step in range(4):
    update(opt, F.mse_loss(b(a(x)) + s, y))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
