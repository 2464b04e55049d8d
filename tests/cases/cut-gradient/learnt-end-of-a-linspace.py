"""A grid is built up to a learnt length. `linspace` reads its ends as plain numbers, so the length never moves.

Repair: Scale a grid from 0 to 1.

severity = "warning"
names = ["length"]
advises = ['its ends get no gradient']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
density = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
length = nn.Parameter(torch.tensor(1.0))
optimizer = torch.optim.Adam([*density.parameters(), length], lr=0.01)
for step in range(8):
    grid = torch.linspace(0, length, 21)  #: broken blame
    #+ grid = length * torch.linspace(0, 1, 21)
    mass = density(grid[:, None]).sum() * (grid[1] - grid[0])
    loss = F.mse_loss(mass, torch.tensor(3.0))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
