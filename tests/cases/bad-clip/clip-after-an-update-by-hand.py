"""The gradients are clipped after the update by hand has used them.

Repair: Clip just before the update.

severity = "warning"
remedy = "PlaceClip"
advises = ["before the update"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
for _ in range(8):
    model.zero_grad()
    F.mse_loss(model(x), y).backward()
    #+ clip_grad_norm_(model.parameters(), 1.0)
    with torch.no_grad():
        for p in model.parameters():
            p -= 0.1 * p.grad
    clip_grad_norm_(model.parameters(), 1.0)  #: broken blame

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
