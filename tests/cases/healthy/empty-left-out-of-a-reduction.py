"""Every row gets values, and `include_self=False` leaves the unset ones out.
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
    idx = (torch.arange(16) % 4)[:, None].expand(16, 4)
    pooled = torch.empty(4, 4).scatter_reduce(0, idx, model(x), "mean", include_self=False)
    loss = F.mse_loss(pooled, y[:4])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
