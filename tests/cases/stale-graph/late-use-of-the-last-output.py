"""From a late step on, the output is multiplied by that of the step before, whose graph has been freed.

Repair: Detach what is kept.

error = "Trying to backward through the graph a second time"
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
kept = None
opt = torch.optim.SGD(model.parameters(), 0.001)
for step in range(1, LATE + 63):
    x, is_late = torch.randn(3, 4), step >= LATE
    y = model(x).sigmoid() * scale
    if is_late:
        y = y * kept  #: blame
    kept = y  #: broken
    #+ kept = y.detach()
    opt.zero_grad()
    y.sum().backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
