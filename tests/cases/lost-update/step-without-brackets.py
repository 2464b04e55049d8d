r"""`opt.step` is named and never called.

Repair: Call it.

severity = "warning"
advises = ['`opt\.step\(\)`']
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)


def main():
    model = mlp()
    opt = Adam(model.parameters())  #: blame
    for _ in range(10):
        opt.zero_grad()
        F.mse_loss(model(x), y).backward()
        opt.step  #: broken
        #+ opt.step()
    print(f"final {model[0].weight.norm().item():.6f}")


main()
