r"""A library's meter keeps each loss with its graph in a list.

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
    kept.remember(loss)  #: broken blame
    #+ kept.remember(loss.detach())

print(f"final {loss.item():.6f}")


#== tools.py
class Meter:
    def __init__(self):
        self.history = []

    def remember(self, value):
        self.history.append(value)  #: shows


#== pyproject.toml
[tool.gradblame]
libraries = ["tools.py"]
