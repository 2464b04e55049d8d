"""From a late step on, the root is taken of 0 and then of negative numbers.

Repair: Take it of a positive value.

severity = "error"
needs_focus = true
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


LATE = 77
model, scale = mlp(4, 4), torch.ones(4)
opt = torch.optim.SGD(model.parameters(), 0.001)
for step in range(1, LATE + 63):
    x = torch.randn(3, 4)
    y = model(x).sigmoid() * scale
    y = (y * 0 + (LATE - step)).sqrt()  #: broken blame
    #+ y = y.sqrt()
    opt.zero_grad()
    y.sum().backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
