"""The backward passes the gradient straight through the sign of the weights, on purpose.

deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)


class BitLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t, w):
        q = w.sign() * w.abs().mean()
        ctx.save_for_backward(t, q)
        return t @ q.t()

    @staticmethod
    def backward(ctx, g):
        t, q = ctx.saved_tensors
        return g @ q, g.t() @ t


model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(10):
    loss = F.mse_loss(BitLinear.apply(model[:2](x), model[2].weight) + model[2].bias, y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
