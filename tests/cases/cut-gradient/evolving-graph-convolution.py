"""The recurrent cell's output is wrapped in a fresh nn.Parameter before the graph convolution uses it. That makes a
new leaf each snapshot, so the cell and the initial kernel never receive a gradient; only the readout learns.

Repair: Keep the evolved kernel as an ordinary tensor.

names = ["self.kernel", "kernel", "evolved", "self.evolve"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
NODES, DIM = 10, 4


class EvolvingConv(nn.Module):
    def __init__(self):
        super().__init__()
        self.initial = nn.Parameter(0.5 * torch.randn(DIM, DIM))
        self.evolve = nn.GRUCell(DIM, DIM)
        self.kernel = None

    def reset(self):
        self.kernel = None

    def forward(self, x, adjacency):
        previous = self.initial if self.kernel is None else self.kernel
        evolved = self.evolve(previous, previous)
        self.kernel = nn.Parameter(evolved)  #: broken blame
        #+ self.kernel = evolved
        return adjacency @ x @ self.kernel


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = EvolvingConv()
        self.readout = nn.Linear(DIM, 1)

    def forward(self, snapshots, adjacency):
        self.conv.reset()
        return torch.stack([self.readout(F.relu(self.conv(x, adjacency))) for x in snapshots])


adjacency = (torch.rand(NODES, NODES) < 0.2).float().fill_diagonal_(1.0)
adjacency /= adjacency.sum(dim=1, keepdim=True)
snapshots = torch.randn(5, NODES, DIM)
targets = (adjacency @ snapshots).sum(dim=-1, keepdim=True)
model = Forecaster()
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)

for epoch in range(20):
    loss = F.mse_loss(model(snapshots, adjacency), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
