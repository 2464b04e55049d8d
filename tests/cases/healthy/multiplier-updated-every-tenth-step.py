"""The multiplier is in no optimizer. Its gradients add up for ten steps, and are then applied by hand.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model, multiplier = mlp(), nn.Parameter(torch.ones(()))
opt = Adam(model.parameters())
for step in range(40):
    opt.zero_grad()
    (F.mse_loss(model(x), y) + multiplier.square()).backward()
    opt.step()
    if step % 10 == 9:
        multiplier.data -= 0.01 * multiplier.grad
        multiplier.grad = None

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
