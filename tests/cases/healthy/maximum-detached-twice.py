"""A stable log-mean-exp. The maximum is detached where it is subtracted, and again where it is added back.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(10):
    l = (model(x) - y).pow(2).sum(1)
    mx = l.max()
    loss = (l - mx.detach()).exp().mean().log() + mx.detach()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
