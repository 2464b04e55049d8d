"""Sign and rounding are step functions, and their backward passes are straight-through estimators on purpose. The
weights are clipped through .data only after the update.

deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(31)


class Binarise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * (x.abs() <= 1)


class RoundToLevels(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, levels):
        return torch.round(x * levels) / levels

    @staticmethod
    def backward(ctx, grad):
        return grad, None


first, last = nn.Linear(6, 16), nn.Linear(16, 2)
optimizer = torch.optim.Adam([*first.parameters(), *last.parameters()], lr=1e-2)
for x in torch.randn(12, 16, 6):
    hidden = F.linear(x, Binarise.apply(first.weight), first.bias).sigmoid()
    loss = F.cross_entropy(last(RoundToLevels.apply(hidden, 255)), (x[:, 0] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    first.weight.data.clamp_(-1, 1)
print(f"final {loss.item():.6f}")
