"""A late batch has no positives, and the masked sum is divided by a count of zero.

Repair: Clamp the count.

names = ["positive", "box_loss", "count"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(13)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def criterion(out, batch):
    positive = batch["positive"].float()
    class_loss = F.binary_cross_entropy_with_logits(out[:, 0], positive)
    errors = (out[:, 1:] - batch["box"]).abs().sum(1)
    count = positive.sum()
    box_loss = (errors * positive).sum() / count  #: broken blame
    #+ box_loss = (errors * positive).sum() / count.clamp(min=1)
    return class_loss + box_loss


def loader():
    for i in range(90):
        x = torch.randn(24, 4) - (6 if i == 73 else 0)
        yield {"x": x, "box": x[:, 2:], "positive": x[:, 0] > 0}


model = mlp(4, 3)
opt = torch.optim.SGD(model.parameters(), lr=0.02)
for batch in loader():
    loss = criterion(model(batch["x"]), batch)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
