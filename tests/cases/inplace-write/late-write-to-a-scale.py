"""From a late step on, the scale is changed in place while the backward pass still needs it.

Repair: Change it out of place.

error = "modified by an inplace operation"
needs_focus = true
levels = ["normal", "light"]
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
    x, is_late = torch.randn(3, 4), step >= LATE
    y = model(x).sigmoid() * scale
    if is_late:
        scale.add_(1)  #: broken blame
        #+ scale = scale + 1
    opt.zero_grad()
    y.sum().backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
