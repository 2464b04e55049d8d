"""A library's module allocates a table with torch.empty, expecting a checkpoint to fill it. It is trained from
scratch.

Repair: Use the release that initialises the table.

names = ["self.weekday", "model.weekday", "weekday"]
"""

import torch
import torch.nn.functional as F

from vendor import seasons_v1 as seasons  #: broken
#+ from vendor import seasons_v2 as seasons

torch.manual_seed(14); torch.use_deterministic_algorithms(True)
model = seasons.Forecaster(3)  #: blame
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(8):
    sales = torch.randn(7, 3)
    loss = F.mse_loss(model(sales), sales.sum(1))  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== pyproject.toml
[tool.gradblame]
libraries = ["vendor/*"]


#== vendor/seasons_v1.py -> vendor/seasons_v2.py
import torch
import torch.nn as nn


class Forecaster(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weekday = nn.Parameter(torch.empty(7, width))  #: blame
        #+ nn.init.normal_(self.weekday, std=0.02)
        self.out = nn.Linear(width, 1)

    def forward(self, sales):
        return self.out(sales + self.weekday)[:, 0]
