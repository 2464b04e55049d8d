"""Every tenth loss is kept with its graph, and none of the first steps shows it.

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
for step in range(200):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 9:
        kept.append(loss)  #: broken blame
        #+ kept.append(loss.detach())

print(f"final {loss.item():.6f}")
