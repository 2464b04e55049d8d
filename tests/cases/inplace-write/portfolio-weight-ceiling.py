"""The loop writes to rows that iteration returned as views. The write is meant to change `weights`.

Repair: Clamp out of place. Writing to a clone of the row stops the error but drops the ceiling.

error = "is a view and is being modified inplace"
names = ["row", "weights"]
"""

import torch
import torch.nn as nn


def capped(weights):
    for row in weights:  #: broken blame
        excess = row > 0.8  #: broken
        row[excess] = 0.8  #: broken blame
        row[~excess] *= 0.9  #: broken blame
    return weights  #: broken
    #+ return torch.where(weights > 0.8, 0.8, 0.9 * weights)


torch.manual_seed(31)
model = nn.Linear(4, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for step in range(8):
    signals = torch.randn(6, 4)
    weights = capped(2 * model(signals).softmax(1))
    loss = -(weights * signals[:, :3]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
