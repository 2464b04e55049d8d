"""The empty table is filled by two strided writes; the empty probe only lends its dtype and shape.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(21)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


table = torch.empty(6, 8)
angles = torch.arange(6)[:, None] * torch.logspace(0, -2, 4)
table[:, 0::2], table[:, 1::2] = angles.sin(), angles.cos()
probe, model = torch.empty(6, 8), mlp(8, 8)
opt = torch.optim.Adam(model.parameters())
for _ in range(10):
    x = torch.randn_like(probe).type_as(probe)
    order = torch.randperm(6)
    restored = torch.empty_like(x)
    restored[order] = model((x + table)[order])
    loss = F.mse_loss(restored, x)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
