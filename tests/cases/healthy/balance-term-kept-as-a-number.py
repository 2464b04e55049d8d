"""BEGAN. The balance `k` is a number that follows the losses, and is not trained.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


g = mlp(2, 3)
d = mlp(3, 3)
og = torch.optim.Adam(g.parameters())
od = torch.optim.Adam(d.parameters())
k = 0.0
for i in range(12):
    r = torch.randn(5, 3)
    f = g(torch.randn(5, 2))
    lr = (d(r) - r).abs().mean()
    lf = (d(f.detach()) - f.detach()).abs().mean()
    od.zero_grad()
    (lr - k * lf).backward()
    od.step()
    lg = (d(f) - f).abs().mean()
    og.zero_grad()
    lg.backward()
    og.step()
    k += 0.001 * (0.5 * lr - lg).item()

print(f"final {sum(p.norm().item() for p in [*g.parameters(), *d.parameters()]):.6f}")
