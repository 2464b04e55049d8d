"""Adam at a rate of 1 pushes every ReLU below 0 within a few steps.

Repair: Lower the rate.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.rand(512, 8)
y = (x[:, 0] + x[:, 1] > 1).long()
model = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 6), nn.ReLU(), nn.Linear(6, 2))
opt = torch.optim.Adam(model.parameters(), lr=1.0)  #: broken blame
#+ opt = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(10):
    for rows in torch.randperm(512).split(32):
        opt.zero_grad()
        loss = F.cross_entropy(model(x[rows]), y[rows])
        loss.backward()
        opt.step()
print(f"final {loss.item():.6f}")
