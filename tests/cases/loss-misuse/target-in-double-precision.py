"""The target is float64 and the input float32, which this loss refuses only in its backward pass.

Repair: Keep the target in float32.

error = "Found dtype Double but expected Float"
says = ["float32 input.*float64 target"]
torch = "<2.16"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(6, 4), torch.randn(6, 4)
loss = F.huber_loss(mlp()(x), y.double())  #: broken blame
#+ loss = F.huber_loss(mlp()(x), y)
(2 * loss).backward()
print(f"final {loss.item():.6f}")
