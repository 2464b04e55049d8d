"""A loop before the training adds up the penalty.

Repair: Add it up in each step.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 2)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
penalty = 0  #: broken
for weight in model.parameters():  #: broken
    penalty += weight.abs().sum()  #: broken blame
for x in torch.randn(6, 8, 4):
    #+ penalty = sum(weight.abs().sum() for weight in model.parameters())
    loss = F.mse_loss(model(x), x[:, :2]) + 0.05 * penalty
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
