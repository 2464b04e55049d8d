"""Bootstrapped values grow from 0 to the hundreds, and the squared error grows with them."""

import torch
from torch import nn

torch.manual_seed(0)
value = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 1))
opt = torch.optim.Adam(value.parameters(), lr=0.02)
for step in range(300):
    state = torch.randn(64, 3)
    goes_on = (torch.rand(64, 1) > 0.02).float()
    with torch.no_grad():
        target = min(10, 0.05 * 1.05**step) + goes_on * value(0.9 * state + 0.3 * torch.randn(64, 3))
    loss = (value(state) - target).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
