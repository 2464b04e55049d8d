"""The Function is handed its value and slope ready made, and its backward ignores the incoming gradient, so the
weight on this term is lost.

Repair: Multiply the stored slope by the incoming gradient.

names = ["Attach"]
deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn as nn


class Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, slope, depots):
        ctx.slope = slope
        return value

    @staticmethod
    def backward(ctx, grad):
        return None, None, ctx.slope  #: broken blame
        #+ return None, None, grad * ctx.slope


def haulage(depots, shops):
    offsets = depots.detach() - shops
    return Attach.apply(offsets.pow(2).sum(), 2 * offsets, depots)


torch.manual_seed(6)
shops = torch.randn(3, 2) + 2
depots = nn.Parameter(torch.zeros(3, 2))
optimizer = torch.optim.SGD([depots], lr=0.1)
for step in range(20):
    loss = depots.pow(2).sum() + 0.05 * haulage(depots, shops)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
