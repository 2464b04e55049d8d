import torch
from torch import nn

torch.manual_seed(5)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


net = mlp(1, 1)
t = torch.sin(torch.linspace(0, 1.5, 20, requires_grad=True)).view(-1, 1)


def residual(points):
    u = net(points)
    du = torch.autograd.grad(u, points, torch.ones_like(u), create_graph=True)[0]
    return du + 2 * u


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for epoch in range(8):
    loss = residual(t).pow(2).mean() + (net(torch.zeros(1, 1)) - 1).pow(2).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
