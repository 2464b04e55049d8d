"""Fast weights are computed from `.grad` in every step, and are copied back in every tenth.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
for step in range(30):
    model.zero_grad()
    F.mse_loss(model(x), y).backward()
    with torch.no_grad():
        fast = [p - 0.1 * p.grad for p in model.parameters()]
        if step % 10 == 9:
            for p, new in zip(model.parameters(), fast):
                p.copy_(new)

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
