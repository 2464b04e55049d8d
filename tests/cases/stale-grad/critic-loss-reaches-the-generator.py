"""The fakes are not detached in the critic's loss, so the generator's update also applies that loss's gradients.

Repair: Detach the fakes for the critic.

severity = "warning"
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
for i in range(8):
    og.zero_grad()
    od.zero_grad()
    f = g(torch.randn(5, 2))
    (d(f).mean() - d(torch.randn(5, 3)).mean()).backward(retain_graph=True)  #: broken blame
    #+ (d(f.detach()).mean() - d(torch.randn(5, 3)).mean()).backward()
    od.step()
    (-d(f).mean()).backward()
    og.step()

print(f"final {sum(p.norm().item() for p in [*g.parameters(), *d.parameters()]):.6f}")
