"""Hamiltonian Monte Carlo with step-size adaptation. Early trajectories diverge to a non-finite energy, which is
tested before any backward pass and rejected, as samplers do. Each leapfrog step makes a fresh leaf.
"""

import math
import random

import torch

torch.manual_seed(0)
random.seed(0)

x = torch.randn(40, 2)
counts = torch.poisson((x @ torch.tensor([0.8, -0.4])).exp())


class Divergence(Exception):
    pass


def potential(position):
    beta = position.detach().requires_grad_()
    eta = x @ beta
    energy = (eta.exp() - counts * eta).sum() + 0.5 * beta.pow(2).sum()
    if not torch.isfinite(energy) or energy > 1e4:
        raise Divergence
    return energy.detach(), torch.autograd.grad(energy, beta)[0]


current, step_size, draws = torch.zeros(2), 2.0, []
for iteration in range(40):
    momentum = torch.randn(2)
    energy, force = potential(current)
    start, position = energy + 0.5 * momentum @ momentum, current.clone()
    try:
        for leap in range(4):
            momentum -= 0.5 * step_size * force
            position += step_size * momentum
            energy, force = potential(position)
            momentum -= 0.5 * step_size * force
        accept = (start - energy - 0.5 * momentum @ momentum).clamp(max=0).exp().item()
    except Divergence:
        accept = 0.0
    if random.random() < accept:
        current = position
    if iteration < 20:
        step_size *= math.exp(accept - 0.75)
    else:
        draws.append(current)

loss, _ = potential(torch.stack(draws).mean(0))
print(f"final {loss.item():.6f}")
