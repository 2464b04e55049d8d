"""The list keeps the last 70 losses with their graphs, and no more.

notes = ["graph-leak"]
"""

import torch
from torch import nn

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = []
for step in range(100):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept = [*kept, loss][-70:]

print(f"final {loss.item():.6f}")
