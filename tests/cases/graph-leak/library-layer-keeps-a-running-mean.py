r"""A library keeps a running mean of its input, with the graphs. It also returns a value that is trained, so the input
can't be detached.

Repair: Detach the running mean after each step.

severity = "warning"
advises = ['^.*`\.detach_\(\)` on `kept\.total`']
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
    kept.scaled(model(x)).sum().backward()  #: blame
    optimizer.step()
    #+ kept.total.detach_()

print(f"final {loss.item():.6f}")


#== tools.py
class Meter:
    def __init__(self):
        self.total = 0

    def scaled(self, value):
        self.total = 0.9 * self.total + 0.1 * value.mean()  #: shows
        return 2 * value


#== pyproject.toml
[tool.gradblame]
libraries = ["tools.py"]
