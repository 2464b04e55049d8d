r"""Each step keeps a dict that holds the loss with its graph.

Repair: Keep the value detached.

severity = "warning"
advises = ['^.*`row\["loss"\]\.detach\(\)`']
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
    row = {"step": step, "loss": loss}  #: broken
    #+ row = {"step": step, "loss": loss.detach()}
    kept.append(row)  #: blame

print(f"final {loss.item():.6f}")
