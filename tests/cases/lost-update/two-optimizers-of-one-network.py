"""The second optimizer was given the first network's weights, so the second network never learns.

Repair: Give it the second network's.

severity = "warning"
advises = ["`second`"]
"""

import torch
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
first = Adam(a.parameters())
second = Adam(a.parameters())  #: broken blame
#+ second = Adam(b.parameters())
for _ in range(10):
    for net, opt in ((a, first), (b, second)):
        opt.zero_grad()
        if net is a:
            net(x).square().mean().backward()
        else:
            net(y).square().mean().backward()
        opt.step()

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
