"""Errors of several hundred are squared in float16, whose largest value is 65504, so the loss is infinite.

Repair: Compute the loss in float32.

names = ["squared", "error"]
"""

import torch
from torch import nn

torch.manual_seed(22)
model = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
flats = torch.randn(8, 16, 5)
rents = (600 + 100 * flats[..., :1]).half()

for x, rent in zip(flats, rents):
    with torch.autocast("cpu", dtype=torch.float16):
        estimate = model(x)
    error = estimate - rent  #: broken
    #+ error = estimate.float() - rent.float()
    squared = error * error  #: blame
    loss = squared.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
