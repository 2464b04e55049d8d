"""A checkpoint is loaded between the forward and backward passes.

Repair: Roll back before the forward pass.

error = "modified by an inplace operation"
names = ["model", "model.2.weight"]
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(25)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model = mlp(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
best = copy.deepcopy(model.state_dict())


def maybe_roll_back(step):
    if step and step % 15 == 0:
        model.load_state_dict(best)  #: blame


for step, x in enumerate(torch.randn(20, 8, 4)):
    #+ maybe_roll_back(step)
    loss = F.mse_loss(model(x), x[:, :1])
    maybe_roll_back(step)  #: broken blame
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step == 9:
        best = copy.deepcopy(model.state_dict())

print(f"final {loss.item():.6f}")
