"""The weights are pushed uphill and the loss is computed again, but the new value is dropped.

Repair: Assign it.

error = "modified by an inplace operation"
advises = ['compute it again and assign']
never_says = ['move the update']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
uphill = torch.optim.SGD(model.parameters(), lr=0.01, maximize=True)
downhill = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    batch = torch.randn(16, 4)
    loss = F.mse_loss(model(batch), batch[:, :1])
    loss.backward(retain_graph=True)
    uphill.step()  #: blame
    model.zero_grad()
    F.mse_loss(model(batch), batch[:, :1])  #: broken
    #+ loss = F.mse_loss(model(batch), batch[:, :1])
    loss.backward()
    downhill.step()
    model.zero_grad()
print(f"final {loss.item():.6f}")
