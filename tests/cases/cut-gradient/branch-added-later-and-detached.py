"""A second branch comes into use in step 9, and is detached.

Repair: Take the `detach` out.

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
for step in range(14):
    out = a(x) + s
    if step >= 8:
        out = out + b(x).detach()  #: broken blame
        #+ out = out + b(x)
    update(opt, F.mse_loss(out, y))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
