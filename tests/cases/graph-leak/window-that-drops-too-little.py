"""The list drops one loss for every three that it gets, so it keeps growing.

Repair: Keep the value detached.

severity = "warning"
names = ["kept"]
"""

import torch
from torch import nn

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = []
for step in range(30):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept.append(loss)  #: broken blame
    #+ kept.append(loss.detach())
    if step % 3 == 2:
        kept.pop(0)

print(f"final {loss.item():.6f}")
