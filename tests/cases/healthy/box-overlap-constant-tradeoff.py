"""The trade-off factor is deliberately constant, and the detached overlap is the objectness target.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(38)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model = mlp(3, 3)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for x in torch.randn(15, 8, 3):
    out, truth = model(x), torch.rand(8, 2) + 0.2
    size = (out[:, :2].sigmoid() * 2) ** 2
    inter = torch.min(size, truth).prod(1)
    iou = inter / (size.prod(1) + truth.prod(1) - inter + 1e-7)
    v = 4 / math.pi**2 * (torch.atan(truth[:, 0] / truth[:, 1]) - torch.atan(size[:, 0] / size[:, 1])).pow(2)
    with torch.no_grad():
        alpha = v / (v - iou + 1 + 1e-7)
    loss = (1 - iou + alpha * v).mean() + F.binary_cross_entropy_with_logits(out[:, 2], iou.detach().clamp(0))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
