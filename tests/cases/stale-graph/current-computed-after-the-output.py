"""A neuron's new current is computed after its output, so no pass runs the last one. It is carried over all the same.

Repair: Detach the state after each update.

error = "modified by an inplace operation"
names = ["voltage", "current"]
remedy = "DetachState"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
incoming, recurrent, readout = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1)
optimizer = torch.optim.SGD([*incoming.parameters(), *recurrent.parameters(), *readout.parameters()], lr=0.05)
voltage, current = torch.zeros(5, 8), torch.zeros(5, 8)
for step in range(5):
    frames, count = torch.rand(6, 5, 4), 0
    for frame in frames:
        voltage = 0.8 * voltage + 0.2 * current  #: blame
        activity = voltage.tanh()
        current = 0.5 * current + incoming(frame) + recurrent(activity)  #: blame
        count = count + activity
    loss = F.mse_loss(readout(count), frames.mean(0)[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    #+ voltage, current = voltage.detach(), current.detach()
print(f"final {loss.item():.6f}")
