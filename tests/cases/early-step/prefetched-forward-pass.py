"""A look-ahead generator runs the next batch's forward pass before the current update.

Repair: Do not run forward passes ahead of the update.

error = "modified by an inplace operation"
names = ["model", "model.2.weight"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(17)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def prefetch(items):
    items = iter(items)
    current = next(items)
    for upcoming in items:
        yield current
        current = upcoming
    yield current


model = mlp(4, 1)
opt = torch.optim.AdamW(model.parameters(), lr=0.01)


def objective(batch):
    return F.mse_loss(model(batch["x"]), batch["y"])


batches = [{"x": x, "y": x[:, :1]} for x in torch.randn(6, 8, 4)]
for loss in prefetch(map(objective, batches)):  #: broken
#+ for loss in map(objective, prefetch(batches)):
    opt.zero_grad()
    loss.backward()
    opt.step()  #: blame

print(f"final {loss.item():.6f}")
