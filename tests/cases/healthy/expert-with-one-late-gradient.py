"""The second network is detached on purpose in every step but one, long after the start.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


a = mlp(4, 2)
b = mlp(4, 2)
opt = torch.optim.Adam([*a.parameters(), *b.parameters()])
for i in range(700):
    x = torch.randn(2, 4)
    y = b(x)
    y = y if i == 333 else y.detach()
    opt.zero_grad()
    (a(x) * y).sum().backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
