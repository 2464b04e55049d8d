"""An in-place Dropout inside a Sequential overwrites the output that the Tanh before it saved.

Repair: Drop inplace=True from the Dropout.

error = "modified by an inplace operation"
"""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(28)


def build(sizes, dropout):
    layers = []
    for before, after in itertools.pairwise(sizes[:-1]):
        layers.append(nn.Linear(before, after))
        layers.append(nn.Tanh())
        layers.append(nn.Dropout(dropout, inplace=True))  #: broken blame
        #+ layers.append(nn.Dropout(dropout))
    return nn.Sequential(*layers, nn.Linear(*sizes[-2:]))


config = {"sizes": [9, 16, 16, 3], "dropout": 0.2}
model = build(**config)
optimizer = torch.optim.AdamW(model.parameters())
for rows in torch.randn(6, 12, 9):
    optimizer.zero_grad()
    logits = model(rows)  #: blame
    loss = F.cross_entropy(logits, rows[:, :3].argmax(1))
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
