r"""Each step makes a longer list, which holds every loss with its graph.

Repair: Keep the value detached.

severity = "warning"
advises = ['^.*`loss\.detach\(\)`']
"""

import torch
from torch import nn

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = []
for step in range(16):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept = kept + [loss]  #: broken blame
    #+ kept = kept + [loss.detach()]

print(f"final {loss.item():.6f}")
