"""The reversed features are computed in every step, and used only after the warm-up.

deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad


body, head, domain = nn.Linear(4, 4), nn.Linear(4, 1), nn.Linear(4, 1)
opt = torch.optim.SGD(nn.ModuleList([body, head, domain]).parameters(), 0.05)
for step, x in enumerate(torch.randn(80, 8, 4)):
    features = body(x)
    reversed_features = Reverse.apply(features)
    loss = F.mse_loss(head(features), x[:, :1])
    if step >= 60:
        loss = loss + 0.1 * F.softplus(domain(reversed_features)).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
