"""BatchNorm's statistics are computed again in train mode under no_grad. The test runs in eval mode."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(60):
    x = torch.randn(16, 4)
    opt.zero_grad()
    F.mse_loss(model(x), x[:, :1]).backward()
    opt.step()
with torch.no_grad():
    for _ in range(10):
        model(torch.randn(64, 4) + 0.5)
    model.eval()
    print(f"final {F.mse_loss(model(x), x[:, :1]).item():.6f}")
