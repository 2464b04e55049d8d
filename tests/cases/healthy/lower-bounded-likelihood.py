"""The bound lets gradients through when they push the value upwards, on purpose.

deep_notes = ["wrong-backward"]
"""

import torch
from torch import nn

torch.manual_seed(19)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class LowerBound(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bound):
        ctx.save_for_backward(x, bound)
        return torch.max(x, bound)

    @staticmethod
    def backward(ctx, grad):
        x, bound = ctx.saved_tensors
        return ((x >= bound) | (grad < 0)) * grad, None


hyper = mlp(3, 3)
opt = torch.optim.Adam(hyper.parameters(), lr=0.01)
for y in torch.randn(12, 8, 3):
    scale = LowerBound.apply(hyper(y), torch.tensor(0.11))
    loss = (scale.log() + 0.5 * (y / scale) ** 2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
