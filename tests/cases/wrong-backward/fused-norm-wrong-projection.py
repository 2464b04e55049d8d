"""The projection term of the backward averages grad instead of grad * y.

Repair: Average grad * y.

names = ["RootMeanSquare"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(34)


class RootMeanSquare(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        inverse = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x * inverse, inverse)
        return x * inverse

    @staticmethod
    def backward(ctx, grad):  #: blame
        y, inverse = ctx.saved_tensors
        return inverse * (grad - y * grad.mean(-1, keepdim=True))  #: broken blame
        #+ return inverse * (grad - y * (grad * y).mean(-1, keepdim=True))


body, head = nn.Linear(4, 6), nn.Linear(6, 1)
opt = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.05)
for x in torch.randn(12, 8, 4):
    loss = F.mse_loss(head(RootMeanSquare.apply(body(x))), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
