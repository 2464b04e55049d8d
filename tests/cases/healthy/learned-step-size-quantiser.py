"""Gradient scaling and rounding use the usual detach identities.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(18)


def grad_scale(x, scale):
    return (x - x * scale).detach() + x * scale


def round_pass(x):
    return (x.round() - x).detach() + x


layer, size = nn.Linear(5, 2), nn.Parameter(torch.ones(()))
size.data.copy_(layer.weight.abs().mean() / 2)
opt = torch.optim.SGD([*layer.parameters(), size], lr=0.01)
for x in torch.randn(15, 8, 5):
    s = grad_scale(size, 0.1)
    loss = F.mse_loss(F.linear(x, round_pass((layer.weight / s).clamp(-4, 3)) * s, layer.bias), x[:, :2])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
