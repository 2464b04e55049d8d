"""The epoch's total keeps the graph of every loss that is added to it.

Repair: Keep the value detached.

severity = "warning"
names = ["kept"]
"""

import torch
from torch import nn

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = 0
for step in range(45):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept += loss  #: broken blame
    #+ kept += loss.detach()
    if step % 15 == 14:
        kept = 0

print(f"final {loss.item():.6f}")
