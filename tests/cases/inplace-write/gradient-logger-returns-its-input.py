"""A custom Function returns its input as it is, which autograd treats as a view that must not be written, and the
next line applies relu_ to it.

Repair: Use the out-of-place relu.

error = "is a view and is being modified inplace"
names = ["hidden"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(40)


class Tap(torch.autograd.Function):
    """Passes values and gradients through, and logs the gradient's norm."""

    @staticmethod
    def forward(ctx, x, log):
        ctx.log = log
        return x

    @staticmethod
    def backward(ctx, grad):
        ctx.log.append(grad.norm().item())
        return grad, None


lower, upper = nn.Linear(4, 10), nn.Linear(10, 1)
optimizer = torch.optim.SGD([*lower.parameters(), *upper.parameters()], lr=0.05)
norms = []
for x in torch.randn(6, 12, 4):
    hidden = Tap.apply(lower(x), norms)
    hidden = hidden.relu_()  #: broken blame
    #+ hidden = hidden.relu()
    loss = F.mse_loss(upper(hidden), x[:, :1].abs())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
