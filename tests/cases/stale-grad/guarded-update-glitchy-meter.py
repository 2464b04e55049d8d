"""Gradients are never cleared. The update is skipped when their norm is too large, so clearing them only after the
update would stall training at the first skipped batch.

Repair: Call zero_grad() before the backward pass, outside the if.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(26)
model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(30):
    readings = torch.randn(16, 3)
    usage = readings.sum(1, keepdim=True) + (1e4 if step == 5 else 0.0)
    loss = F.mse_loss(model(readings), usage)
    #+ optimizer.zero_grad()
    loss.backward()  #: blame
    if torch.cat([each.grad.flatten() for each in model.parameters()]).norm() < 100:
        optimizer.step()  #: blame
print(f"final {loss.item():.6f}")
