"""The backward returns its two gradients in the wrong order.

Repair: Swap them.

names = ["Decay"]
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(35)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Decay(torch.autograd.Function):
    @staticmethod
    def forward(ctx, amount, rate):
        ctx.amount, ctx.factor = amount.detach().numpy().copy(), np.exp(-rate.detach().numpy())
        return torch.from_numpy(ctx.amount * ctx.factor)

    @staticmethod
    def backward(ctx, grad):  #: blame
        by_amount = grad * torch.from_numpy(ctx.factor)
        by_rate = -by_amount * torch.from_numpy(ctx.amount)
        return by_rate, by_amount  #: broken blame
        #+ return by_amount, by_rate


dose, clearance = mlp(3, 1), mlp(3, 1)
opt = torch.optim.SGD([*dose.parameters(), *clearance.parameters()], lr=0.01)
for x in torch.randn(10, 8, 3):
    loss = F.mse_loss(Decay.apply(dose(x), clearance(x)), x[:, :1].abs())
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
