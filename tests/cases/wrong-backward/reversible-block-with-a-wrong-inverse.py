"""The inverse adds what it should subtract, so the backward pass rebuilds another input.

Repair: Subtract it.

severity = "warning"
levels = ["normal"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


class Reversible(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, f, g, sign):
        a, b = x.chunk(2)
        a = a + f(b)
        y = torch.cat([a, b + g(a)])
        ctx.parts = y.clone(), f, g, sign
        return y

    @staticmethod
    def backward(ctx, grad):
        y, f, g, sign = ctx.parts
        (a, b), (da, db) = y.chunk(2), grad.chunk(2)
        with torch.enable_grad():
            a = a.detach().requires_grad_()
            ga = g(a)
            ga.backward(db)
            b, da = (b + sign * ga).detach().requires_grad_(), da + a.grad
            f(b).backward(da)
        return torch.cat([da, db + b.grad]), None, None, None


stem = nn.Linear(6, 6)
plain = block()
other = block()
net = nn.ModuleList([stem, plain, other])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


train(lambda h: Reversible.apply(h, plain, other, 1))  #: broken blame
#+ train(lambda h: Reversible.apply(h, plain, other, -1))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
