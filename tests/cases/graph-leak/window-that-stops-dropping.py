"""The list is trimmed in the first 25 steps only, and then grows.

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
for step in range(120):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept.append(loss)  #: broken blame
    #+ kept.append(loss.detach())
    if step < 25:
        del kept[:-8]

print(f"final {loss.item():.6f}")
