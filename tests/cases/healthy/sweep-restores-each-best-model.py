"""Each run of a sweep ends by restoring its best checkpoint, and the next run builds a new model."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
for rate in (0.01, 0.03, 0.1):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), rate)
    for step in range(30):
        x = torch.randn(16, 4)
        loss = F.mse_loss(model(x), x[:, :1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 20:
            best = copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
print(f"final {loss.item():.6f}")
