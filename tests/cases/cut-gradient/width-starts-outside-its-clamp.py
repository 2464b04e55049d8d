"""The widths start below the lower bound of their clamp, where it is flat.

Repair: Start them inside the bounds.

severity = "warning"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
width = nn.Parameter(-x[0].abs())  #: broken
#+ width = nn.Parameter(torch.ones(4))
opt.add_param_group({"params": [width]})
for step in range(5):
    hidden = a(x) + s
    hidden = hidden * width.clamp(0.1, 2)  #: blame
    update(opt, F.mse_loss(b(hidden), y))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
