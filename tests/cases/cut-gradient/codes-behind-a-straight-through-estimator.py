"""The second network is used only inside a straight-through estimator, so it never learns. The `detach` itself is
right.

Repair: Give it a term of its own.

severity = "warning"
remedy = "none"
advises = ["^.*a term of their own"]
"""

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
for step in range(4):
    z = a(x) + s
    update(opt, F.mse_loss(z + (b(y) - z).detach(), y))  #: broken blame
    #+ update(opt, F.mse_loss(z + (b(y) - z).detach(), y) + F.mse_loss(b(y), z.detach()))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
