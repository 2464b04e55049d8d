"""The schedule multiplies the rate by 10 where 0.1 was intended.

Repair: Use gamma=0.1.
"""

import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(256, 6)
y = x @ torch.randn(6, 2) + 0.1 * torch.randn(256, 2)
model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.03)
schedule = torch.optim.lr_scheduler.StepLR(opt, 60, gamma=10)  #: broken blame
#+ schedule = torch.optim.lr_scheduler.StepLR(opt, 60, gamma=0.1)
for step in range(170):
    loss = ((model(x) - y) ** 2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    schedule.step()
print(f"final {loss.item():.6f}")
