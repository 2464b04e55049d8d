"""The running total adds the loss tensor itself, which chains every step's graph together.

Repair: Add loss.item().

names = ["running_loss", "loss"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(16)


def train_epoch(model, optimizer, batches):
    running_loss = 0.0
    for x in batches:
        loss = F.mse_loss(model(x), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        running_loss += loss  #: broken blame
        #+ running_loss += loss.item()
    return running_loss / len(batches)


model = nn.Sequential(nn.Linear(12, 4), nn.Tanh(), nn.Linear(4, 12))
mean_loss = train_epoch(model, torch.optim.Adam(model.parameters(), lr=1e-2), torch.randn(40, 8, 12))
print(f"final {mean_loss:.6f}")
