"""From a late step on, a penalty is computed from `.data`, so it trains nothing.

Repair: Compute it from the weight itself.

severity = "warning"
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
    x, is_late = torch.randn(3, 4), step >= LATE
    y = model(x).sigmoid() * scale
    y = y.sum()
    if is_late:
        y = y + model[0].weight.data.norm()  #: broken blame
        #+ y = y + model[0].weight.norm()
    opt.zero_grad()
    y.sum().backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
