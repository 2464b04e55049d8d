"""A library's layer clamps its learnable widths under no_grad, so they never get a gradient though they are in the
optimizer.

Repair: Use the release that clamps with recording on.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from vendor import basis_v1 as basis  #: broken
#+ from vendor import basis_v2 as basis

torch.manual_seed(16)
bumps, head = basis.Bumps(5), nn.Linear(5, 1)
optimizer = torch.optim.SGD([*bumps.parameters(), *head.parameters()], lr=0.1)
for step in range(12):
    depth = 2 * torch.rand(16, 1) - 1
    loss = F.mse_loss(head(bumps(depth)), torch.sin(3 * depth))  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== pyproject.toml
[tool.gradblame]
libraries = ["vendor/*"]


#== vendor/basis_v1.py -> vendor/basis_v2.py
import torch
import torch.nn as nn


class Bumps(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.register_buffer("centres", torch.linspace(-1, 1, count))
        self.widths = nn.Parameter(torch.full((count,), 0.5))

    def forward(self, x):
        with torch.no_grad():  #: broken blame
            widths = self.widths.clamp(0.05, 2.0)  #: broken blame
        #+ widths = self.widths.clamp(0.05, 2.0)
        return torch.exp(-(((x - self.centres) / widths) ** 2))
