"""Monte Carlo dropout: train mode is set on purpose, and the draws are averaged."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
m = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 1))
o = torch.optim.Adam(m.parameters(), lr=0.01)
for i in range(60):
    x = torch.randn(64, 6)
    o.zero_grad()
    F.mse_loss(m(x), x[:, :1]).backward()
    o.step()
m.train()
with torch.no_grad():
    many = m(x.expand(30, 64, 6)).mean(0)
    print(f"final {F.mse_loss(many, x[:, :1]).item():.6f}")
