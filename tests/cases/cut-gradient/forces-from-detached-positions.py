"""The featuriser detaches the positions before it measures distances, so the energy does not depend on them and the
forces cannot be taken.

Repair: Remove the detach.

error = "not have been used in the graph"
names = ["positions", "coordinates"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(27)


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.pair = nn.Sequential(nn.Linear(1, 12), nn.SiLU(), nn.Linear(12, 1))
        self.first, self.second = torch.triu_indices(5, 5, offset=1)

    def distances(self, positions):
        coordinates = positions.detach()  #: broken blame
        #+ coordinates = positions
        return (coordinates[self.first] - coordinates[self.second]).norm(dim=1, keepdim=True)

    def forward(self, positions):
        energy = self.pair(self.distances(positions)).sum()
        (slope,) = torch.autograd.grad(energy, positions, create_graph=True)
        return energy, -slope


model = Potential()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for molecule in torch.randn(6, 5, 3):
    energy, forces = model(molecule.clone().requires_grad_())
    loss = (energy - molecule.var()).square() + F.mse_loss(forces, molecule.mean(0) - molecule)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
