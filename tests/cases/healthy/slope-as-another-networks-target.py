"""The derivative is a target for another network, so it needs no graph.
"""

import torch
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
model, other = mlp(), mlp()


def loss():
    at = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(at).sum(), at)
    return (slope - other(at)).square().mean() + model(y).square().mean()


train(Adam([*model.parameters(), *other.parameters()]), loss)

print(f"final {sum(p.norm().item() for p in [*model.parameters(), *other.parameters()]):.6f}")
