"""The rate is 1e1 where 1e-1 was intended. The loss stays in the thousands, and never overflows.

Repair: Lower the rate.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(10, 64), nn.LeakyReLU(0.1), nn.Linear(64, 64), nn.LeakyReLU(0.1), nn.Linear(64, 4))
opt = torch.optim.Adam(model.parameters(), lr=1e1)  #: broken blame
#+ opt = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(150):
    x = torch.randn(32, 10)
    loss = F.cross_entropy(model(x), x[:, :4].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
