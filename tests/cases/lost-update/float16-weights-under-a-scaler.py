"""The weights themselves are float16, and GradScaler refuses to unscale their gradients.

Repair: Keep the weights in float32.

error = "Attempting to unscale FP16 gradients"
advises = ["float32"]
"""

import torch
from torch import nn
from torch.optim import SGD

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
model, scaler = mlp().half(), torch.amp.GradScaler("cpu", init_scale=2.0)  #: broken
#+ model, scaler = mlp(), torch.amp.GradScaler("cpu", init_scale=2.0)
opt = SGD(model.parameters(), 0.1)  #: blame
scaler.scale(model(x.half()).float().mean()).backward()  #: broken
#+ scaler.scale(model(x).mean()).backward()
scaler.step(opt)
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
