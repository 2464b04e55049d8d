"""The log-probabilities keep their graphs over 80 updates of the critic, because the episode's backward pass needs
them.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


p = mlp(4, 2)
v = mlp(4, 1)
op = torch.optim.Adam(p.parameters())
ov = torch.optim.Adam(v.parameters())
for e in range(3):
    lp = []
    for t in range(80):
        x = torch.randn(4)
        lp.append(p(x).log_softmax(0)[0])
        ov.zero_grad()
        v(x).pow(2).sum().backward()
        ov.step()
    op.zero_grad()
    sum(lp).backward()
    op.step()

print(f"final {sum(p.norm().item() for p in [*p.parameters(), *v.parameters()]):.6f}")
