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
    temperature = net(x)
    curvature = derivative(derivative(temperature, x), x)
    return CONDUCTIVITY * curvature + torch.sin(math.pi * x.detach() / LENGTH)


interior = (torch.rand(32, 1) * LENGTH).requires_grad_()
ends = torch.tensor([[0.0], [LENGTH]])

for iteration in range(20):
    optimizer.zero_grad()
    physics = residual(interior).pow(2).mean()
    boundary = net(ends).pow(2).mean()
    loss = physics + 10 * boundary
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
