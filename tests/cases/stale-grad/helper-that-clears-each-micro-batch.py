r"""The helper that clears the gradients is called for each micro-batch, so an update applies only the last of four.

Repair: Call it after the update.

advises = ['move `clear\(\)` from line \d+ to just after the update']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(6, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def clear():
    optimizer.zero_grad(set_to_none=True)


for batch in torch.randn(12, 4, 8, 6):
    for x in batch:
        clear()  #: broken blame
        loss = F.cross_entropy(model(x), x[:, :3].argmax(1)) / 4
        loss.backward()
    optimizer.step()
    #+ clear()

print(f"final {loss.item():.6f}")
