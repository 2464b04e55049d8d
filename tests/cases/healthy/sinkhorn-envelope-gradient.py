"""A Sinkhorn divergence as in GeomLoss. The iterations run with gradients switched off and only the last
extrapolation is differentiated, with detached potentials; by the envelope theorem this is the gradient at
convergence.
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)

EPS = 0.5


def cost(x, y):
    return 0.5 * (x[:, None] - y[None]).pow(2).sum(-1)


def softmin(C, potential):
    return -EPS * (potential[None] / EPS - C / EPS - math.log(C.shape[1])).logsumexp(1)


def sinkhorn_divergence(x, y):
    C_xy, C_yx, C_xx, C_yy = cost(x, y.detach()), cost(y, x.detach()), cost(x, x.detach()), cost(y, y.detach())
    torch.autograd.set_grad_enabled(False)
    f, g, p, q = torch.zeros(4, len(x))
    for _ in range(15):
        f, g = 0.5 * (f + softmin(C_xy, g)), 0.5 * (g + softmin(C_yx, f))
        p, q = 0.5 * (p + softmin(C_xx, p)), 0.5 * (q + softmin(C_yy, q))
    torch.autograd.set_grad_enabled(True)
    f, g = softmin(C_xy, g.detach()), softmin(C_yx, f.detach())
    return (f - softmin(C_xx, p.detach())).mean() + (g - softmin(C_yy, q.detach())).mean()


generator = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(generator.parameters(), lr=2e-2)
for step in range(20):
    loss = sinkhorn_divergence(generator(torch.randn(24, 2)), F.normalize(torch.randn(24, 2)) + 1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
