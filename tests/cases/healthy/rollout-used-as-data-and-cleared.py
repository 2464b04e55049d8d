"""The outputs are kept with their graphs and used as data, but the list is cleared every 25 steps.
"""

import torch
from torch import nn

torch.manual_seed(0)

model, x = nn.Linear(4, 1), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = []
for step in range(70):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    kept.append(model(x))
    x = x + 0.01 * kept[-1].detach()
    if step % 25 == 24:
        kept.clear()

print(f"final {loss.item():.6f}")
