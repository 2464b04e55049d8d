"""The learning rate is so large that the loss grows at each step, until it overflows.

Repair: Lower the rate.

severity = "error"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), 5.0)  #: broken blame
#+ opt = torch.optim.SGD(model.parameters(), 0.001)
for i in range(45):
    loss = F.mse_loss(model(torch.randn(8, 4) * 10), torch.ones(8, 1))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
