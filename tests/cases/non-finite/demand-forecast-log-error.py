"""A forecast falls below -1, so its logarithm is NaN. Anomaly mode raises at the squared error that follows.

Repair: Keep the forecast positive with softplus.

error = "returned nan values"
names = ["forecast", "logged"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(3)
torch.autograd.set_detect_anomaly(True)

history = torch.rand(96, 6) * 4
demand = (history[:, -1] - 3).relu()
model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))
nn.init.constant_(model[2].bias, 3.0)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-2)


def squared_log_error(forecast, actual):
    logged = torch.log1p(forecast)  #: broken blame
    #+ logged = torch.log1p(F.softplus(forecast))
    return F.mse_loss(logged, torch.log1p(actual))


for epoch in range(5):
    for past, actual in zip(history.split(24), demand.split(24)):
        loss = squared_log_error(model(past).squeeze(1), actual)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"final {loss.item():.6f}")
