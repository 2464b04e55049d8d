"""The model labels its own data in train mode under no_grad, and the share of right labels is logged."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(70):
    x, extra = torch.randn(16, 8), torch.randn(32, 8)
    with torch.no_grad():
        guessed = model(extra).argmax(1)
        right = (guessed == extra[:, :3].argmax(1)).float().mean().item()
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1)) + 0.1 * F.cross_entropy(model(extra), guessed)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {right:.6f}")
