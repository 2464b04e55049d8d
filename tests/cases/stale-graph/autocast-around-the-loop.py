"""One `autocast` block spans the whole loop, so every step uses the 16-bit copies of the first step's weights.

Repair: Switch the cache off, or move the block inside the loop.

severity = "warning"
names = ["model"]
remedy = "SetArgument"
advises = ["move `autocast` inside the training loop"]
"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)


def step(x):
    loss = (model(x).float() - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


with torch.autocast(model[0].weight.device.type):  #: broken blame
#+ with torch.autocast(model[0].weight.device.type, cache_enabled=False):
    for batch in torch.randn(8, 16, 4):
        loss = step(batch)
print(f"final {loss:.6f}")
