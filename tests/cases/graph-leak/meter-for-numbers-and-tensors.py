"""The meter adds up the loss with its graph. It is also given plain numbers when the script is run with --timed.

Repair: Detach at the call, or convert with float(). A .detach() inside the meter breaks --timed.

names = ["self.total", "meter.total"]
other_flags = ["--timed"]
"""

import sys

import torch
import torch.nn as nn
import torch.nn.functional as F


class Meter:
    def __init__(self):
        self.total = 0.0

    def add(self, value):
        self.total += value  #: blame


torch.manual_seed(33)
model, meter, seconds = nn.Linear(3, 1), Meter(), Meter()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(20):
    wind = torch.randn(8, 3)
    loss = F.mse_loss(model(wind), wind[:, :1])
    meter.add(loss)  #: broken blame
    #+ meter.add(loss.detach())
    if "--timed" in sys.argv:
        seconds.add(0.25)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
