r"""The gradients are never cleared, in a loop in which a GradScaler steps the optimizer.

Repair: Call the optimizer's `zero_grad` in each step.

severity = "warning"
advises = ['`opt\.zero_grad\(\)`']
never_says = ['(amp|scaler)\.zero_grad']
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
scaler = torch.amp.GradScaler("cpu")
#| amp = torch.amp.GradScaler("cpu")
for step in range(8):
    loss = F.mse_loss(model(x), y)
    scaler.scale(loss).backward()  #: blame
    #| amp.scale(loss).backward()
    scaler.step(opt)  #: blame
    #| amp.step(opt)
    scaler.update()
    #| amp.update()
    #+ opt.zero_grad()

print(f"final {loss.item():.6f}")
