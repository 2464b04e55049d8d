"""Losses are kept with their graphs, and NumPy averages them at the end.

Repair: Keep them detached.

error = "Can't call numpy()"
remedy = "LogDetached"
"""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
losses = []
for x in torch.randn(3, 8, 4):
    loss = (net(x) - x[:, :1]).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    losses.append(loss)  #: broken blame
    #+ losses.append(loss.detach())
print(f"final {np.mean(losses):.6f}")  #: light
