"""The collocation points are leaves that are reused in every step and collect a .grad that nobody needs. Every
derivative is taken from a fresh forward pass with create_graph.
"""

import numpy as np
import torch
from torch import nn

torch.manual_seed(30)
net = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 1))
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)
x = torch.tensor(np.linspace(-1, 1, 20)[:, None], dtype=torch.float32, requires_grad=True)
t = torch.rand(20, 1, requires_grad=True)


def derivative(output, variable):
    return torch.autograd.grad(output, variable, torch.ones_like(output), retain_graph=True, create_graph=True)[0]


for step in range(12):
    u = net(torch.cat([x, t], dim=1))
    u_x = derivative(u, x)
    residual = derivative(u, t) + u * u_x - 0.01 * derivative(u_x, x)
    initial = net(torch.cat([x, torch.zeros_like(t)], dim=1)) + torch.sin(torch.pi * x.detach())
    loss = residual.square().mean() + initial.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
