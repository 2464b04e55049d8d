"""REINFORCE, with `gaussian_nll_loss` as the log-probability. The sample needs no gradient.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(10):
    mu = model(x)
    a = torch.distributions.Normal(mu, 0.5).sample()
    r = -(a - y).pow(2).sum(1)
    loss = (F.gaussian_nll_loss(mu, a, torch.full_like(mu, 0.25), reduction="none").sum(1) * r).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
