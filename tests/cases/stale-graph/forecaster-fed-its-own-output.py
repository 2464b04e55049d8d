"""After 72 steps of teacher forcing, the next input is the model's own last forecast, whose graph was freed by that
step's backward pass.

Repair: Detach the forecast when it is fed back.

error = "Trying to backward through the graph a second time"
names = ["previous", "forecast"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(11)
WARM_UP = 72
phases = torch.rand(8, 1) * 6.28
series = torch.stack([torch.sin(0.2 * t + phases) for t in range(91)])
model = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

previous = series[0]
for t in range(1, 90):
    forecast = model(torch.cat([previous, series[t - 1]], dim=1))  #: blame
    loss = F.smooth_l1_loss(forecast, series[t + 1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if t < WARM_UP:
        previous = series[t + 1]
    else:
        previous = forecast  #: broken blame
        #+ previous = forecast.detach()
print(f"final {loss.item():.6f}")
