"""An output goes to NumPy for a plot. The batch that then comes from NumPy is new data.
"""

import numpy as np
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
for step in range(6):
    out = a(x)
    plotted = out.detach().numpy()
    batch = torch.tensor(np.random.default_rng(step).normal(size=(16, 4)).astype("f"), requires_grad=True)
    update(opt, F.mse_loss(b(batch) + out + s, y))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
