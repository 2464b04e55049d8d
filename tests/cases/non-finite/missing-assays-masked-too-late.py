"""Missing labels are NaN and are masked only after the squared error is taken. The loss is finite, but backward
multiplies the mask's zero by a NaN difference.

Repair: Replace the missing labels before they enter the error.

names = ["errors", "assays", "targets"]
"""

import torch
from torch import nn

torch.manual_seed(12)


def masked_mse(predicted, targets):
    known = ~targets.isnan()
    errors = (predicted - targets) ** 2  #: broken blame
    #+ errors = (predicted - targets.nan_to_num()) ** 2
    return errors[known].mean()


compounds = torch.randn(64, 7)
assays = compounds[:, :3].tanh()
assays[40::5, 1] = float("nan")  #: blame
model = nn.Sequential(nn.Linear(7, 12), nn.SiLU(), nn.Linear(12, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x, y in zip(compounds.split(8), assays.split(8)):
    loss = masked_mse(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
