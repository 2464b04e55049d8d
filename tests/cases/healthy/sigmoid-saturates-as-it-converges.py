"""The classes are far apart, so the output sigmoid saturates and the hinge goes flat. The loss is next to 0."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(128, 2) + 6 * torch.tensor([[1.0], [-1.0]]).repeat(64, 1)
y = (x[:, :1] > 0).float()
soft = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1), nn.Sigmoid())
hard = nn.Linear(2, 1)
for model, loss_of in ((soft, F.binary_cross_entropy), (hard, lambda out, y: F.relu(1 - out * (2 * y - 1)).mean())):
    opt = torch.optim.Adam(model.parameters(), lr=0.1)
    for step in range(100):
        loss = loss_of(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"final {loss.item():.6f}")
