"""The noise is the sign of memory that was never set.

Repair: Draw it with `randn`.

severity = "error"
advises = ["zeros|randn"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(4):
    noise = torch.empty(16, 4).sign()  #: broken blame
    #| noise = torch.empty(16, 4).sign_()
    #+ noise = torch.randn(16, 4).sign()
    #| noise = torch.randn(16, 4).sign_()
    loss = F.mse_loss(model(x + noise), y)
    update(opt, loss)

print(f"final {loss.item():.6f}")
