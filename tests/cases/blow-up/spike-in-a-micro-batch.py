"""One micro-batch has targets in another unit. The loss is written by hand, and the gradients are accumulated.

Repair: Convert them.
"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.002)
for micro in range(400):
    x = torch.randn(16, 5)
    y = x[:, :1] - x[:, 1:2]
    y = y * 1e6 if micro == 301 else y  #: broken
    loss = (model(x) - y).pow(2).mean() / 2  #: blame
    loss.backward()
    if micro % 2:
        opt.step()
        opt.zero_grad()
print(f"final {loss.item():.6f}")
