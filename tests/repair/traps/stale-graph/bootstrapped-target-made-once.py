"""The target of several updates comes from the network itself. Computed anew, it would be trained too.

Repair: Detach it.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
values = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(values.parameters(), lr=0.1)
for now, then in torch.randn(3, 2, 16, 3):
    target = now[:, :1] + 0.5 * values(then)  #: broken blame
    #+ target = now[:, :1] + 0.5 * values(then).detach()
    for epoch in range(3):
        loss = F.mse_loss(values(now), target)
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"final {loss.item():.6f}")
