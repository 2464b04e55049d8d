"""A layer that was built with inplace=True writes over the output that Sigmoid saved.

Repair: Build it without inplace=True. The line that calls the model has nothing to change.

error = "modified by an inplace operation"
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


def block(inputs, outputs):
    layers = [nn.Linear(inputs, outputs), nn.Sigmoid()]
    layers.append(nn.Hardtanh(0.1, 0.9, inplace=True))  #: broken blame
    #+ layers.append(nn.Hardtanh(0.1, 0.9))
    return nn.Sequential(*layers)


model = nn.Sequential(block(4, 8), block(8, 8), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for rows in torch.randn(6, 16, 4):
    loss = F.mse_loss(model(rows), rows[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
