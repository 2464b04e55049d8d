"""A pass under no_grad, in train mode, finds the hardest samples to train on."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
m = nn.Sequential(nn.Linear(6, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 3))
o = torch.optim.Adam(m.parameters(), lr=0.01)
for i in range(80):
    x = torch.randn(64, 6)
    y = x[:, :3].argmax(1)
    with torch.no_grad():
        each = F.cross_entropy(m(x), y, reduction="none")
        mean = each.mean().item()
        keep = each.topk(16).indices.tolist()
    o.zero_grad()
    F.cross_entropy(m(x[keep]), y[keep]).backward()
    o.step()
print(f"final {mean:.6f}")
