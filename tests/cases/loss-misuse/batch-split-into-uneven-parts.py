"""A batch is split into parts of 32, 32 and 2 rows, whose means are averaged.

Repair: Weigh each mean by its share of the rows.

severity = "warning"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), 0.1)
for step in range(6):
    rows, values = torch.randn(66, 4), torch.randn(66, 1)
    opt.zero_grad()
    for x, y in zip(rows.split(32), values.split(32)):
        loss = F.l1_loss(model(x), y) / 3  #: broken blame
        #+ loss = F.l1_loss(model(x), y) * len(y) / 66
        loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
