"""The discriminator's update is skipped on purpose while its loss is low.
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
model = mlp()
D = mlp(4, 1)
d_opt, opt = torch.optim.Adam(D.parameters()), torch.optim.Adam(model.parameters())
for step in range(12):
    d_opt.zero_grad()
    d_loss = F.softplus(D(model(y).detach())).mean() + F.softplus(-D(x)).mean()
    d_loss.backward()
    losing = d_loss.item() > 1.5 or step < 3
    if d_loss.item() > 1.5 or step < 3:
    #| if losing:
        d_opt.step()
    loss = F.softplus(-D(model(y))).mean()
    update(opt, loss)

print(f"final {loss.item():.6f}")
