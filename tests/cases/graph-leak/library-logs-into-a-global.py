r"""A library keeps each loss with its graph in a global list.

Repair: Keep the value detached.

severity = "warning"
advises = ['^.*`loss\.detach\(\)`']
"""

import torch
from torch import nn

import tools as kept

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(16):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept.log("loss", loss)  #: broken blame
    #+ kept.log("loss", loss.detach())

print(f"final {loss.item():.6f}")


#== tools.py
_SEEN = []


def log(name, value):
    _SEEN.append(value)  #: shows


#== pyproject.toml
[tool.gradblame]
libraries = ["tools.py"]
