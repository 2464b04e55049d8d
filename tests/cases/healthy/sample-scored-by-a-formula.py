"""REINFORCE. The sample needs no gradient, however its log-probability is written.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal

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
    mean = a(x) + s
    action = Normal(mean, 1.0).sample()
    reward = -(action - y).square().sum(1)
    critic = F.mse_loss(b(action).sum(1), reward)
    update(opt, critic - (Normal(mean, 1.0).log_prob(action).sum(1) * reward).mean())
    #| update(opt, critic - ((action * mean - mean**2 / 2).sum(1) * reward).mean())
    #| update(opt, critic - ((-((mean + -action) ** 2)).sum(1) * reward).mean())

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
