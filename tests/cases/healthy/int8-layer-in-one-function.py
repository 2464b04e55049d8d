"""The backward passes the gradient straight through the rounding, on purpose.

deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)


def q(t):
    s = t.abs().max() / 127
    return (t / s).round() * s


class QL(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t, w):
        ctx.save_for_backward(t, w)
        return q(t) @ q(w).t()

    @staticmethod
    def backward(ctx, g):
        t, w = ctx.saved_tensors
        return g @ w, g.t() @ t


model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(10):
    loss = F.mse_loss(QL.apply(model[:2](x), model[2].weight) + model[2].bias, y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
