"""The outputs are used only as data, and are kept with their graphs for good.

Repair: Keep the value detached.

severity = "warning"
"""

import torch
from torch import nn

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = []
for step in range(70):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept.append(model(x))  #: broken blame
    #+ kept.append(model(x).detach())
    x = x + 0.01 * kept[-1].detach()

print(f"final {loss.item():.6f}")
