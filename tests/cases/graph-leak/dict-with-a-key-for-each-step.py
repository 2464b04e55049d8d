r"""Each loss is kept with its graph, under a new key.

Repair: Keep the value detached.

severity = "warning"
advises = ['^.*`loss\.detach\(\)`']
"""

import torch
from torch import nn

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = {}
for step in range(16):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept[f"s{step}"] = loss  #: broken blame
    #+ kept[f"s{step}"] = loss.detach()

print(f"final {loss.item():.6f}")
