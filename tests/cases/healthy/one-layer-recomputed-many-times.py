"""One layer is applied four times, and each application is recomputed from its own input.
"""

import functools

import torch
from torch import nn

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


class Again(torch.autograd.Function):
    @staticmethod
    def forward(ctx, run, x):
        ctx.run = run
        ctx.save_for_backward(x)
        return run(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            ctx.run(x).backward(grad)
        return None, x.grad


stem = nn.Linear(6, 6)
plain = block()
net = nn.ModuleList([stem, plain])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


train(lambda h: functools.reduce(lambda t, _: Again.apply(plain, t), range(4), h))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
