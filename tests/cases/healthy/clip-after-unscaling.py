"""The gradients are unscaled, clipped and then applied.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_value_
from torch.optim import SGD

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = SGD(model.parameters(), 0.05)
scaler = torch.amp.GradScaler("cpu")
for step in range(12):
    opt.zero_grad()
    scaler.scale(F.mse_loss(model(x), y)).backward()
    scaler.unscale_(opt)
    clip_grad_value_(model.parameters(), 0.1)
    scaler.step(opt)
    scaler.update()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
