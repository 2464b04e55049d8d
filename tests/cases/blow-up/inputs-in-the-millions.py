"""The inputs are in the millions, so the loss stays in the billions. It is written by hand.

Repair: Keep the inputs near 1.
"""

import torch
from torch import nn

torch.manual_seed(0)
X = torch.randn(640, 6)
Y = X[:, 1:2] * 0.5
X = X * 1e6 + 5e6  #: broken blame
m = nn.Sequential(nn.Linear(6, 32), nn.LeakyReLU(), nn.Linear(32, 1))
opt = torch.optim.Adam(m.parameters(), lr=1e-3)
for e in range(10):
    for x, y in zip(X.split(32), Y.split(32)):
        loss = (m(x) - y).pow(2).mean()  #: blame
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"final {loss.item():.6f}")
