r"""The gradients are clipped and applied by hand, but never cleared.

Repair: Clear each after its update.

severity = "warning"
advises = ['\.grad = None']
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
    F.mse_loss(model(x), y).backward()  #: blame
    clip_grad_norm_(model.parameters(), 0.25)
    for p in model.parameters():
        p.data.add_(p.grad, alpha=-0.01)
        #+ p.grad = None

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
