"""The forward is the identity and the backward negates and scales the gradient, which is the point of a gradient
reversal layer. Its strength is zero in the first step.

deep_notes = ["wrong-backward"]
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(44)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return grad.neg() * ctx.strength, None


features = nn.Sequential(nn.Linear(5, 12), nn.ReLU())
label_head, domain_head = nn.Linear(12, 2), nn.Linear(12, 2)
optimizer = torch.optim.SGD(nn.ModuleList([features, label_head, domain_head]).parameters(), lr=0.1)
domains = torch.arange(2).repeat_interleave(8)
for step in range(12):
    x = torch.randn(16, 5) + domains[:, None]
    hidden = features(x)
    strength = 2 / (1 + math.exp(-step)) - 1
    loss = F.cross_entropy(label_head(hidden[:8]), (x[:8, 0] > 0).long())
    loss = loss + F.cross_entropy(domain_head(Reverse.apply(hidden, strength)), domains)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
