"""The softmax runs over a dimension of size 1, so it is always 1 and the scores never learn.

Repair: Take it over the rows.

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
score = nn.Linear(4, 1, bias=False)
opt.add_param_group({"params": score.parameters()})
for step in range(5):
    hidden = a(x) + s
    hidden = hidden * score(x).softmax(-1)  #: broken blame
    #+ hidden = hidden * score(x).softmax(0)
    update(opt, F.mse_loss(b(hidden), y))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters(), *score.parameters()]):.6f}")
