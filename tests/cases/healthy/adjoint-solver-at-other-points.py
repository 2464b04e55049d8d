"""The adjoint method integrates backwards, so it runs the model at other points than the forward pass, on purpose.
"""

import torch
from torch import nn

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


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


class Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y):
        for _ in range(4):
            y = y + 0.25 * plain(y)
        ctx.end = y.clone()
        return y

    @staticmethod
    def backward(ctx, adjoint):
        y = ctx.end
        for _ in range(4):
            with torch.enable_grad():
                y = y.detach().requires_grad_()
                slope = plain(y)
                slope.backward(0.25 * adjoint)
            y, adjoint = y - 0.25 * slope, adjoint + y.grad
        return adjoint


train(Solve.apply)
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
