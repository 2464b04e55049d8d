"""The smoother's trace carries its graph into the next step. With --raw there is no smoother.

Repair: Detach inside the smoother, or under the same condition. An unguarded smoother.trace breaks --raw.

error = "backward through the graph a second time"
names = ["self.trace", "smoother.trace"]
other_flags = ["--raw"]
"""

import sys

import torch
import torch.nn as nn
import torch.nn.functional as F


class Smoother:
    def __init__(self):
        self.trace = torch.zeros(8, 1)

    def blend(self, fresh):
        self.trace = 0.5 * self.trace + 0.5 * fresh  #: broken blame
        #+ self.trace = 0.5 * self.trace.detach() + 0.5 * fresh
        return self.trace


torch.manual_seed(34)
model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
smoother = None if "--raw" in sys.argv else Smoother()
for step in range(8):
    gauges = torch.randn(8, 3)
    level = model(gauges)
    if smoother is not None:
        level = smoother.blend(level)
    loss = F.mse_loss(level, gauges[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
