"""The deque grows throughout this run, but can hold only 50 losses.

notes = ["graph-leak"]
"""

import collections

import torch
from torch import nn

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = collections.deque(maxlen=50)
for step in range(30):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept.append(loss)

print(f"final {loss.item():.6f}")
