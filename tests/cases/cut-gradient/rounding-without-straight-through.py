"""`round` has a gradient of 0 everywhere, so the first network never learns.

Repair: Pass the gradient straight through.

severity = "warning"
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


a = mlp(4, 4)
b = mlp(4, 1)
opt = torch.optim.SGD([*a.parameters(), *b.parameters()], 0.1)
for i in range(6):
    z = torch.round(a(torch.randn(3, 4)) * 4)  #: broken blame
    #+ z = a(torch.randn(3, 4)) * 4
    #+ z = z + (z.round() - z).detach()
    opt.zero_grad()
    b(z).sum().backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
