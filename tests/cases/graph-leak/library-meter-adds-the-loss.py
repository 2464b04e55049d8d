r"""A library's meter adds each loss to a total, which keeps its graph.

Repair: Keep the value detached.

severity = "warning"
advises = ['^.*`loss\.detach\(\)`']
"""

import torch
from torch import nn

import tools

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = tools.Meter()
for step in range(16):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept.add(loss, weight=step)  #: broken blame
    #+ kept.add(loss.detach(), weight=step)

print(f"final {loss.item():.6f}")


#== tools.py
class Meter:
    def __init__(self):
        self.total = 0

    def add(self, value, weight=1):
        self.total = self.total + value * weight  #: shows


#== pyproject.toml
[tool.gradblame]
libraries = ["tools.py"]
