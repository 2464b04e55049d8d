"""Forces are taken with retain_graph=True but without create_graph, so the force term is a constant and only the
energy term trains the model.

Repair: Pass create_graph=True.

names = ["forces", "slope", "force_loss"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

ATOMS = 4
FIRST, SECOND = torch.triu_indices(ATOMS, ATOMS, offset=1)


def bond_lengths(positions):
    return (positions[:, FIRST] - positions[:, SECOND]).norm(dim=-1)


class PairPotential(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centres", torch.linspace(0, 4, 8))
        self.readout = nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Linear(16, 1))

    def forward(self, positions):
        positions = positions.clone().requires_grad_()
        basis = torch.exp(-(bond_lengths(positions).unsqueeze(-1) - self.centres) ** 2)
        energy = self.readout(basis).sum(dim=(1, 2))
        slope = torch.autograd.grad(energy.sum(), positions, retain_graph=True)[0]  #: broken blame
        #+ slope = torch.autograd.grad(energy.sum(), positions, create_graph=True)[0]
        return energy, -slope


def reference_data(count):
    positions = torch.randn(count, ATOMS, 3, requires_grad=True)
    energy = 0.1 * (bond_lengths(positions) - 1.5).square().sum(1)
    energy.sum().backward()
    return positions.detach(), energy.detach(), -positions.grad


torch.manual_seed(28)
dataset = reference_data(32)
model = PairPotential()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for epoch in range(3):
    for positions, true_energy, true_forces in zip(*(column.split(8) for column in dataset)):
        energy, forces = model(positions)
        force_loss = F.mse_loss(forces, true_forces)
        loss = F.mse_loss(energy, true_energy) + 10 * force_loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final {loss.item():.6f}")
