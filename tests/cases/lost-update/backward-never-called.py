"""The loop has no backward pass, so each update finds no gradient.

Repair: Call it.

severity = "warning"
says = ["is never called"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), 0.05)
for x in torch.randn(12, 8, 4):
    opt.zero_grad()
    loss = F.mse_loss(model(x), x[:, :1])
    loss.backward  #: broken
    #+ loss.backward()
    opt.step()  #: blame
print(f"final {loss.item():.6f}")
