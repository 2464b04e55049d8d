"""Both factors of the adapter start at 0, so each gets a gradient of zeros for ever.

Repair: Start one of them at random.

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
down, up = nn.Parameter(torch.zeros(4, 2)), nn.Parameter(torch.zeros(2, 4))  #: broken
#+ down, up = nn.Parameter(torch.randn(4, 2)), nn.Parameter(torch.zeros(2, 4))
opt.add_param_group({"params": [down, up]})
for step in range(5):
    hidden = a(x) + s
    hidden = hidden + x @ down @ up  #: blame
    update(opt, F.mse_loss(b(hidden), y))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
