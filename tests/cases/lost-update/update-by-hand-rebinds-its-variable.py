"""The update assigns to the loop's variable, and leaves the weight as it is.

Repair: Update in place.

severity = "warning"
advises = ["`p -= "]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
for _ in range(10):
    model.zero_grad()
    F.mse_loss(model(x), y).backward()
    with torch.no_grad():
        for p in model.parameters():
            p = p - 0.1 * p.grad  #: broken blame
            #+ p -= 0.1 * p.grad

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
