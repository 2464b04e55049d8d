"""The gradients are never cleared. They decay through `.data`, which is momentum by hand.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(10):
    F.mse_loss(model(x), y).backward()
    opt.step()
    for p in model.parameters():
        p.grad.data.mul_(0.9)

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
