r"""A library's meter is given a dict that holds the loss, and adds it to a total with its graph.

Repair: Keep the value detached.

severity = "warning"
advises = ['^.*`row\["a"\]\.detach\(\)`']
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
    row = {"a": loss}  #: broken
    #+ row = {"a": loss.detach()}
    kept.add_all(row)  #: blame

print(f"final {loss.item():.6f}")


#== tools.py
class Meter:
    def __init__(self):
        self.total = 0

    def add_all(self, values):
        self.total = self.total + sum(values.values())  #: shows


#== pyproject.toml
[tool.gradblame]
libraries = ["tools.py"]
