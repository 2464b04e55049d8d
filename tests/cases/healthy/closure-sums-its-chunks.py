"""Each call of an L-BFGS closure adds up the gradients of several chunks, all at the same weights."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=4)
features = torch.randn(64, 4)
wanted = features @ torch.randn(4, 1)


def closure():
    optimizer.zero_grad()
    total = 0.0
    for chunk, target in zip(features.split(16), wanted.split(16), strict=True):
        loss = F.mse_loss(model(chunk), target) / 4
        loss.backward()
        total += loss.item()
    return total


for step in range(4):
    total = optimizer.step(closure)
print(f"final {total:.6f}")
