"""The schedule runs past its last step, so the rate is the root of a negative number.

Repair: End the schedule at 0.

step = 82
says = ["learning rate is not finite"]
"""

import math

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(85):
    opt.param_groups[0]["lr"] = 0.1 * torch.tensor(1 - step / 79.5).sqrt().item()  #: broken
    #+ opt.param_groups[0]["lr"] = 0.1 * math.sqrt(1 - step / 85)
    loss = (model(torch.randn(8, 4)) - 1).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()  #: blame
print(f"final {loss.item():.6f}")
