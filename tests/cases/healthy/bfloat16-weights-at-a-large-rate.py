"""The updates are large enough to move bfloat16 weights.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp().bfloat16()
train(Adam(model.parameters(), 1e-2), lambda: F.mse_loss(model(x.bfloat16()).float(), y))
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
