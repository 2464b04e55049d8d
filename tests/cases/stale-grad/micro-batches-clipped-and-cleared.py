r"""The gradients are cleared in every micro-batch, so each update uses only the last of four. Clipping them is no use
of them.

Repair: Clear them after the update.

severity = "warning"
remedy = "ClearGradients"
advises = ['`opt\.zero_grad\(\)`.* after']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for i in range(24):
    opt.zero_grad()  #: broken blame
    loss = F.mse_loss(model(x), y)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    #| _ = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    if i % 4 == 3:
        opt.step()
        #+ opt.zero_grad()

print(f"final {loss.item():.6f}")
