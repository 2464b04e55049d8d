"""The grid methods build their points with torch.linspace, which passes no gradient to its ends, so a learned limit of
integration never moves.

Advice: The library must build the grid as `start + (stop - start) * torch.linspace(0, 1, N)`; from outside, integrate
over a fixed interval and rescale inside the integrand.

report = "https://github.com/esa/torchquad/pull/100"
pins = ["torchquad==0.2.1"]
kinds = ["cut-gradient", "lost-update"]
fault = ["integration_grid.py:48"]
"""

import torch
from torch import nn

from harness import confirm, stand_in

stand_in("matplotlib", "scipy")
from torchquad import Trapezoid

torch.manual_seed(0)
density = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1), nn.Softplus())
thickness = nn.Parameter(torch.ones(1))
optimizer = torch.optim.Adam([*density.parameters(), thickness], lr=0.01)
for _ in range(20):
    slab = torch.cat([torch.zeros(1), thickness])[None]
    mass = Trapezoid().integrate(density, dim=1, N=21, integration_domain=slab)  #: blame
    loss = (mass - 3).square()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: thickness.item() == 1 and density[0].weight.grad.any())
