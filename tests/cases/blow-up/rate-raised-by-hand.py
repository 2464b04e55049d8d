"""The rate is set to 1 where a decay was intended.

Repair: Set the lower rate.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
def set_lr(opt, lr):
    for g in opt.param_groups:
        g["lr"] = lr  #: blame
m = nn.Sequential(nn.Conv1d(2, 8, 3), nn.BatchNorm1d(8), nn.SiLU(), nn.Flatten(), nn.Linear(48, 1))
opt = torch.optim.SGD(m.parameters(), lr=0.01, momentum=0.9)
for i in range(260):
    if i == 200:
        set_lr(opt, 1.0)  #: broken blame
        #+ set_lr(opt, 0.001)
    x = torch.randn(16, 2, 8)
    loss = F.mse_loss(m(x), x[:, 0, 3:4])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
