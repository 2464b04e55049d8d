"""The collocation points are a function of a grad-requiring linspace, made once; the first backward frees that
graph.

Repair: Make the warped points a leaf.

error = "Trying to backward through the graph a second time"
names = ["t", "points"]
"""

import torch
from torch import nn

torch.manual_seed(5)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


net = mlp(1, 1)
t = torch.sin(torch.linspace(0, 1.5, 20, requires_grad=True)).view(-1, 1)  #: broken blame
#+ t = torch.sin(torch.linspace(0, 1.5, 20)).view(-1, 1).requires_grad_()


def residual(points):
    u = net(points)  #: blame
    du = torch.autograd.grad(u, points, torch.ones_like(u), create_graph=True)[0]
    return du + 2 * u


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for epoch in range(8):
    loss = residual(t).pow(2).mean() + (net(torch.zeros(1, 1)) - 1).pow(2).sum()  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
