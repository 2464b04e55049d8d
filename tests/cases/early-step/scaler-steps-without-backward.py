"""`backward` is never called on the scaled loss, so GradScaler finds no gradient.

Repair: Call it.

error = "No inf checks were recorded"
advises = ["backward"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
scaler = torch.amp.GradScaler("cpu")
scaler.scale(a(x).sum())  #: broken
#+ scaler.scale(a(x).sum()).backward()
scaler.step(opt)  #: blame
print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
