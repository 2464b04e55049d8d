"""The gradient is taken without `create_graph`, so the penalty on it trains nothing.

Repair: Pass `create_graph=True`.

severity = "warning"
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


d = mlp(4, 1)
opt = torch.optim.SGD(d.parameters(), 0.1)
for i in range(4):
    x = torch.randn(3, 4, requires_grad=True)
    y = d(x).sum()
    (g,) = torch.autograd.grad(y, x, retain_graph=True)  #: broken blame
    #+ (g,) = torch.autograd.grad(y, x, create_graph=True)
    opt.zero_grad()
    (y + 10 * (g.norm(dim=1) - 1).pow(2).mean()).backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in d.parameters()):.6f}")
