"""The gradient for `x` has another shape than `x`.

Repair: Return gradients of the inputs' shapes.

error = "returned an invalid gradient"
says = ["for `x`"]
levels = ["normal"]
"""

import torch
from torch import nn

torch.manual_seed(0)

stem = nn.Linear(6, 6)
net = nn.ModuleList([stem])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, factor, x, y):
        ctx.factor = factor
        ctx.save_for_backward(x, y)
        return factor * x * y

    @staticmethod
    def backward(ctx, grad):
        few = grad[:2]  #: broken blame
        return None, few, None  #: broken
        #+ x, y = ctx.saved_tensors
        #+ return None, ctx.factor * grad * y, (ctx.factor * grad * x).sum(0)


train(lambda h: Scale.apply(2.0, h, stem.bias))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
