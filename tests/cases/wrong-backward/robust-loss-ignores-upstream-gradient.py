"""The backward returns the local derivative without multiplying by the incoming gradient, so the mean and the
sample weights that follow have no effect on it.

Repair: Multiply by grad_output.

names = ["LogCosh"]
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(40)


class LogCosh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, error):
        ctx.save_for_backward(error)
        return error + F.softplus(-2 * error) - math.log(2)

    @staticmethod
    def backward(ctx, grad_output):
        (error,) = ctx.saved_tensors
        return torch.tanh(error)  #: broken blame
        #+ return grad_output * torch.tanh(error)


model = nn.Sequential(nn.Linear(4, 10), nn.Tanh(), nn.Linear(10, 1), nn.Flatten(0))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x in torch.randn(10, 16, 4):
    importance = torch.rand(16)
    loss = (importance * LogCosh.apply(model(x) - x[:, 0])).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
