"""The optimizer steps between the forward pass and the backward pass. The first step does nothing, as there are no
gradients yet; the second changes weights that the new graph saved.

Repair: Step after backward.

error = "modified by an inplace operation"
names = ["model", "model.2.weight"]
"""

import torch
from torch import nn

torch.manual_seed(47)
features = torch.randn(60, 7)
prices = features[:, :2].prod(1, keepdim=True)
model = nn.Sequential(nn.Linear(7, 20), nn.ELU(), nn.Linear(20, 1))
criterion = nn.HuberLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for epoch in range(10):
    loss = criterion(model(features), prices)
    optimizer.step()  #: broken blame
    optimizer.zero_grad()
    loss.backward()
    #+ optimizer.step()
print(f"final {loss.item():.6f}")
