"""The gradients are cleared between backward and the update. The frozen teacher is not why the weights get none.

Repair: Clear them after the update.

severity = "warning"
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
teacher = copy.deepcopy(a).requires_grad_(False)
for step in range(5):
    F.mse_loss(b(a(x)) + s, teacher(y)).backward()
    #+ opt.step()
    opt.zero_grad()  #: blame
    opt.step()  #: broken

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
