"""NaN marks missing labels and readings, and each is selected away or replaced before any arithmetic that is
differentiated. The NaN in the unmasked metric never reaches the loss.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(31)
readings = torch.randn(80, 6)
labels = readings[:, :3].tanh()
labels[torch.rand(80, 3) < 0.3] = float("nan")
readings[torch.rand(80, 6) < 0.1] = float("nan")
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
errors = []

for x, y in zip(readings.split(8), labels.split(8)):
    predicted = model(torch.where(x.isnan(), x.nanmean(0), x))
    known = y.isfinite()
    loss = F.mse_loss(predicted[known], y[known])
    loss = loss + (predicted - torch.where(known, y, predicted.detach())).abs().mean()
    errors.append((predicted - y).abs().nanmean().item())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
