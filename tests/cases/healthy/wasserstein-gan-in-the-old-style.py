"""A WGAN with `Variable` and `backward(one)`. The fakes are cut on purpose for the critic, whose weights are clamped
before each forward pass.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


g = mlp(2, 3)
d = mlp(3, 1)
og = torch.optim.Adam(g.parameters())
od = torch.optim.Adam(d.parameters())
one = torch.tensor(1.0)
for i in range(10):
    for p in d.parameters():
        p.requires_grad = True
    for j in range(3):
        for p in d.parameters():
            p.data.clamp_(-0.1, 0.1)
        d.zero_grad()
        d(torch.randn(5, 3)).mean().backward(one)
        f = torch.autograd.Variable(g(torch.randn(5, 2)).data)
        d(f).mean().backward(-one)
        od.step()
    for p in d.parameters():
        p.requires_grad = False
    g.zero_grad()
    d(g(torch.randn(5, 2))).mean().backward(one)
    og.step()

print(f"final {sum(p.norm().item() for p in [*g.parameters(), *d.parameters()]):.6f}")
