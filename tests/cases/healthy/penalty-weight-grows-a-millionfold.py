"""A penalty method. The loss grows with its weight, while the constraint is met better and better."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(240):
    x = torch.randn(32, 4)
    out = model(x)
    loss = F.mse_loss(out, x[:, :1]) + 10 ** (step // 30 - 1) * out.mean().square()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {out.mean().item():.6f}")
