"""The gradients of 40 batches add up for one update.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = Adam(model.parameters())
for _ in range(40):
    F.mse_loss(model(x), y).backward()
opt.step()
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
