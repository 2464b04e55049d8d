"""The updates are smaller than the spacing of the bfloat16 weights, so most round away.

Repair: Keep the weights in float32.

severity = "warning"
advises = ["float32"]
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
model = mlp().bfloat16()  #: broken
#+ model = mlp()
opt = Adam(model.parameters(), 1e-5)  #: blame
train(opt, lambda: F.mse_loss(model(x.bfloat16()).float(), y))  #: broken
#+ train(opt, lambda: F.mse_loss(model(x), y))
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
