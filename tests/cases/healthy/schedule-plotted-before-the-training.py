"""The optimizer steps with no gradient, only to run through a schedule. Another one then does the training."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
dummy = torch.optim.SGD(nn.Linear(1, 1).parameters(), 0.1)
schedule, rates = torch.optim.lr_scheduler.CosineAnnealingLR(dummy, 250), []
for _ in range(250):
    dummy.step()
    schedule.step()
    rates += schedule.get_last_lr()

opt = torch.optim.SGD(model.parameters(), rates[0])
for x in torch.randn(6, 8, 4):
    opt.zero_grad()
    loss = F.mse_loss(model(x), x[:, :1])
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
