"""The derivative is asked for with respect to a slice taken after the forward pass. That slice is a new tensor,
which the solution was not computed from.

Repair: Differentiate with respect to the whole input and slice the result.

error = "not have been used in the graph"
names = ["points", "t", "points[:,1:]"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(39)
net = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)


def residual(points):
    u = net(points)
    t = points[:, 1:]  #: broken blame
    u_t = torch.autograd.grad(u.sum(), t, create_graph=True)[0]  #: broken blame
    #+ u_t = torch.autograd.grad(u.sum(), points, create_graph=True)[0][:, 1:]
    return u_t + 0.5 * u


for step in range(8):
    points = torch.rand(20, 2, requires_grad=True)
    start = torch.rand(20, 2) * torch.tensor([1.0, 0.0])
    loss = residual(points).square().mean() + F.mse_loss(net(start), start[:, :1].sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
