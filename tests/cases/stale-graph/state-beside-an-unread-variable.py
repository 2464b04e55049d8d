r"""The state carries its graph into the next step. The unread variable beside it has another shape, and is no typo.

Repair: Detach the state.

error = "Trying to backward through the graph a second time"
advises = ['detach `hidden`|hidden\.detach\(\)']
never_says = ["hidden2"]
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
hidden = torch.zeros(16, 4)
for step in range(3):
    spare = torch.zeros(16, 2)
    #| hidden2 = torch.zeros(16, 2)
    hidden = model(hidden + x).tanh()  #: blame
    loss = F.mse_loss(hidden, y)
    update(opt, loss)
    #+ hidden = hidden.detach()

print(f"final {loss.item():.6f}")
