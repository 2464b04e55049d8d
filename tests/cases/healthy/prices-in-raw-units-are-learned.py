"""The targets are in the thousands, so the loss starts in the millions. It is learned all the same."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 1))
opt = torch.optim.Adam(model.parameters(), lr=0.3)
for step in range(200):
    x = torch.randn(64, 4)
    loss = F.mse_loss(model(x), 3000 + 300 * x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
