"""A library stages each batch in one NumPy array, and wipes the array once the layer has read it. The layer saved it.

Repair: Use the release that hands the layer a copy.

names = ["self.staging", "staging"]
never_says = ["move `"]
"""

import torch
import torch.nn.functional as F

from vendor import staging_v1 as staging  #: broken
#+ from vendor import staging_v2 as staging

torch.manual_seed(3)
model = staging.Regressor(4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for readings in torch.randn(6, 8, 4):
    estimate = model(readings.numpy())  #: blame
    loss = F.mse_loss(estimate, readings.sum(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
#== pyproject.toml
[tool.gradblame]
libraries = ["vendor"]
#== vendor/staging_v1.py -> vendor/staging_v2.py
import numpy as np
import torch


class Regressor(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = torch.nn.Linear(width, 1)
        self.staging = np.zeros((8, width), np.float32)

    def forward(self, rows):
        self.staging += rows
        result = self.layer(torch.from_numpy(self.staging))[:, 0]  #: broken
        #+ result = self.layer(torch.tensor(self.staging))[:, 0]
        self.staging[:] = 0  #: shows
        return result
