"""The cache keeps 15 outputs whose graphs get no backward pass, and replaces them in turn.

notes = ["graph-leak"]
"""

import torch
from torch import nn

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = {}
for step in range(30):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept[step % 15] = model(x)

print(f"final {loss.item():.6f}")
