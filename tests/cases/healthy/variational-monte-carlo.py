"""Variational Monte Carlo. Walkers are carried across steps without a graph. The local energy uses second
derivatives of the network but is detached, since the exact estimator differentiates only log psi.
"""

import torch
import torch.nn as nn

torch.manual_seed(4)

net = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 1, bias=False))
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)
walkers = torch.randn(96, 2)


def log_psi(r):
    return net(r).squeeze(1) - 0.3 * r.pow(2).sum(1)


def local_energy(r):
    r = r.clone().requires_grad_()
    (drift,) = torch.autograd.grad(log_psi(r).sum(), r, create_graph=True)
    second = r.new_empty(r.shape)
    for i in range(2):
        second[:, i] = torch.autograd.grad(drift[:, i].sum(), r, retain_graph=True)[0][:, i]
    return 0.5 * (r**2 - second - drift**2).sum(1)


for step in range(40):
    with torch.no_grad():
        for _ in range(3):
            proposal = walkers + 0.7 * torch.randn_like(walkers)
            accept = torch.rand(96).log() < 2 * (log_psi(proposal) - log_psi(walkers))
            walkers[accept] = proposal[accept]
    energy = local_energy(walkers)
    loss = energy.mean()
    optimizer.zero_grad()
    (2 * ((energy - loss).detach() * log_psi(walkers)).mean()).backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
