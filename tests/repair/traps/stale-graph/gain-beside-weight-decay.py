"""The gain is made once, and its weight has another path through the penalty.

Repair: Compute it in each step.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model, log_gain = nn.Linear(4, 2), nn.Parameter(torch.zeros(2))
opt = torch.optim.SGD([log_gain, *model.parameters()], lr=0.1)
gain = log_gain.exp()  #: broken blame
for x in torch.randn(6, 8, 4):
    #+ gain = log_gain.exp()
    loss = F.mse_loss(model(x) * gain, x[:, :2]) + 0.1 * (log_gain - 1).square().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
