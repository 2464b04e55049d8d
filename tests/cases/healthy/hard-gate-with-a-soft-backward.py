"""The backward runs the layer again and differentiates a soft gate in place of the hard one, on purpose.

notes = ["wrong-backward"]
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


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (plain(x) > 0).float()

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            plain(x).sigmoid().backward(grad)
        return x.grad


train(Gate.apply)
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
