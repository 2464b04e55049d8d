"""The fakes are rightly detached for the discriminator, and wrongly for the generator too.

Repair: Don't detach them in the generator's loss.

severity = "warning"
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
maker_opt, judge_opt = torch.optim.Adam(a.parameters()), torch.optim.Adam(b.parameters())


def judged(fake):
    return b(fake.detach())


for step in range(4):
    fake = a(x)
    update(judge_opt, F.softplus(judged(fake)).mean() + F.softplus(-b(y)).mean())
    update(maker_opt, F.softplus(-b(fake.detach())).mean())  #: broken blame
    #| update(maker_opt, F.softplus(-judged(fake)).mean())
    #+ update(maker_opt, F.softplus(-b(fake)).mean())

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
