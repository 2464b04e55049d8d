"""The collocation points are scaled after requires_grad was set, once, before the loop. That multiplication is part
of every step's graph and the first backward frees it.

Repair: Scale first and call requires_grad_() on the result.

error = "Trying to backward through the graph a second time"
names = ["x", "interior"]
"""

import math

import torch
import torch.nn as nn

torch.manual_seed(1)
LENGTH, CONDUCTIVITY = 2.0, 0.5

net = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(net.parameters(), lr=5e-3)


def derivative(y, x):
    return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]


def residual(x):
    temperature = net(x)  #: blame
    curvature = derivative(derivative(temperature, x), x)
    return CONDUCTIVITY * curvature + torch.sin(math.pi * x.detach() / LENGTH)


interior = torch.rand(32, 1, requires_grad=True) * LENGTH  #: broken blame
#+ interior = (torch.rand(32, 1) * LENGTH).requires_grad_()
ends = torch.tensor([[0.0], [LENGTH]])

for iteration in range(20):
    optimizer.zero_grad()
    physics = residual(interior).pow(2).mean()  #: blame
    boundary = net(ends).pow(2).mean()
    loss = physics + 10 * boundary
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
