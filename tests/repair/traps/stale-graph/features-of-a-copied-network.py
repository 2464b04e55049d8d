"""The features come from a copy that nothing trains, and whose Parameters were never registered by name.

Repair: Detach them.

error = "Trying to backward through the graph a second time"
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
head, x = nn.Linear(3, 1), torch.randn(8, 4)
frozen = copy.deepcopy(nn.Sequential(nn.Linear(4, 3), nn.Dropout(), nn.Tanh()))
opt = torch.optim.SGD(head.parameters(), lr=0.1)
features = frozen(x)  #: broken blame
#+ features = frozen(x).detach()
for step in range(6):
    loss = F.mse_loss(head(features), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
