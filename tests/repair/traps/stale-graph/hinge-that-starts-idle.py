"""The hoisted penalty is zero at first, so a detach changes no gradient of the first steps.

Repair: Compute it in each step.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
excess = (model.weight.abs() - 1).relu().sum()  #: broken blame
for x in torch.randn(8, 8, 4):
    #+ excess = (model.weight.abs() - 1).relu().sum()
    loss = F.mse_loss(model(x), 3 * x[:, :1]) + excess
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
