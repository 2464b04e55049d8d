r"""`backward` is called on the unreduced losses.

Repair: Take their mean.

error = "only for scalar outputs"
names = ["losses"]
advises = ['`\.mean\(\)`']
says = ['\[6, 4\]']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(6, 4), torch.randn(6, 4)
losses = F.mse_loss(mlp()(x), y, reduction="none")
losses.backward()  #: broken blame
#+ losses.mean().backward()
print(f"final {losses.mean().item():.6f}")
