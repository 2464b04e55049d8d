"""The optimizer is built first. Then its weights are frozen, and the adapter that should learn is added.

Repair: Build the optimizer last.

severity = "warning"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4))
opt = torch.optim.SGD(model.parameters(), 0.05)
model.requires_grad_(False)
model.append(nn.Linear(4, 1))  #: blame
#+ opt = torch.optim.SGD(model[1].parameters(), 0.05)
for x in torch.randn(12, 8, 4):
    opt.zero_grad()
    loss = F.mse_loss(model(x), x[:, :1])
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
