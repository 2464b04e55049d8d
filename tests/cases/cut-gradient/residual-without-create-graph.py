"""The derivative is taken without `create_graph`, so the residual trains nothing. Another term still reaches every
weight.

Repair: Pass `create_graph=True`.

severity = "warning"
advises = ["create_graph"]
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
model = mlp()


def loss():
    at = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(at).sum(), at)  #: broken blame
    #+ (slope,) = torch.autograd.grad(model(at).sum(), at, create_graph=True)
    return (slope - at.cos()).square().mean() + model(y).square().mean()


train(Adam(model.parameters()), loss)

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
