"""The Function has two outputs and its backward never reads the second one's gradient, so the penalty on the spread
trains nothing.

Repair: Add the spread's term to the backward.

names = ["Moments"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows):
        mean = rows.mean(1)
        centred = rows - mean[:, None]
        ctx.save_for_backward(centred)
        return mean, centred.pow(2).mean(1)

    @staticmethod
    def backward(ctx, grad_mean, grad_spread):
        (centred,) = ctx.saved_tensors
        return grad_mean[:, None].expand_as(centred) / centred.shape[1]  #: broken blame
        #+ return (grad_mean[:, None] + 2 * grad_spread[:, None] * centred) / centred.shape[1]


torch.manual_seed(8)
committee = nn.Linear(3, 5)
optimizer = torch.optim.SGD(committee.parameters(), lr=0.2)
for step in range(20):
    soil = torch.randn(8, 3)
    mean, spread = Moments.apply(committee(soil))
    loss = F.mse_loss(mean, soil.sum(1)) + 0.5 * spread.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
