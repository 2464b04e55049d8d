"""A self-adaptive PINN. The point weights ascend the loss, so their gradient is negated; L-BFGS then re-evaluates a
closure with the weights fixed. The collocation leaf's own accumulating gradient is never used.
"""

import math

import torch
import torch.nn as nn

torch.manual_seed(3)

net = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1))
x = torch.linspace(0, 1, 24)[:, None].requires_grad_()
attention = nn.Parameter(torch.rand(24, 1))
ends = torch.tensor([[0.0], [1.0]])


def objective(weights):
    u = net(x)
    u_x = torch.autograd.grad(u, x, torch.ones_like(u), retain_graph=True, create_graph=True)[0]
    u_xx = torch.autograd.grad(u_x, x, torch.ones_like(u), retain_graph=True, create_graph=True)[0]
    return (weights * (u_xx + torch.sin(math.pi * x))).pow(2).mean() + net(ends).pow(2).mean()


descent, ascent = torch.optim.Adam(net.parameters(), lr=1e-2), torch.optim.Adam([attention], lr=5e-3)
for step in range(60):
    descent.zero_grad()
    ascent.zero_grad()
    objective(attention).backward()
    descent.step()
    attention.grad.neg_()
    ascent.step()

lbfgs = torch.optim.LBFGS(net.parameters(), max_iter=8, line_search_fn="strong_wolfe")


def closure():
    lbfgs.zero_grad()
    value = objective(attention.detach())
    value.backward()
    return value


for step in range(3):
    loss = lbfgs.step(closure)

print(f"final {loss.item():.6f}")
