"""Equilibrium propagation. Neuron states relax by their own gradients and are re-made as leaves at each iteration.
The weights learn from the energy difference of two fixed points, so no gradient should flow through the relaxation.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)

synapses = nn.ModuleList([nn.Linear(5, 10), nn.Linear(10, 2)])
optimizer = torch.optim.SGD(synapses.parameters(), lr=0.1)
BETA = 0.3


def primitive(x, y, neurons, beta):
    layers = [x, *neurons]
    phi = sum((synapse(pre) * post).sum(1) for synapse, pre, post in zip(synapses, layers, neurons))
    return phi - beta * 0.5 * (neurons[-1] - y).pow(2).sum(1)


def relax(x, y, neurons, beta, steps):
    for _ in range(steps):
        phi = primitive(x, y, neurons, beta)
        grads = torch.autograd.grad(phi, neurons, grad_outputs=torch.ones(len(x)))
        neurons = [torch.sigmoid(4 * (g - 0.5)).requires_grad_() for g in grads]
    return neurons


for step in range(20):
    x = torch.rand(16, 5)
    y = F.one_hot((x[:, 0] > 0.5).long(), 2).float()
    free = relax(x, y, [torch.zeros(16, n, requires_grad=True) for n in (10, 2)], 0.0, 8)
    nudged = relax(x, y, free, BETA, 4)
    optimizer.zero_grad()
    delta = (primitive(x, y, nudged, BETA) - primitive(x, y, free, 0.0)).mean()
    (-delta / BETA).backward()
    optimizer.step()
    loss = F.mse_loss(free[-1], y)

print(f"final {loss.item():.6f}")
