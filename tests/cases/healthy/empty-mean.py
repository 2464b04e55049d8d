"""The mean over an empty batch is NaN as a number, but its backward spreads over no elements, so every gradient is
exactly zero. The number is never read, the weights stay finite, and the step has to be taken all the same.

notes = ["non-finite"]
"""

"""Fit a survey model on noisy gradients. Each record joins a batch by its own coin flip, so some batches are empty."""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

answers = torch.randn(100, 5)
votes = (answers[:, 0] > answers[:, 1]).long()
model = nn.Linear(5, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(40):
    drawn = torch.rand(len(answers)) < 0.02
    optimizer.zero_grad()
    F.cross_entropy(model(answers[drawn]), votes[drawn]).backward()
    # An empty batch still takes its noisy step: to skip it would give away that nobody was drawn.
    for weight in model.parameters():
        weight.grad += 0.05 * torch.randn_like(weight)
    optimizer.step()

assert all(weight.isfinite().all() for weight in model.parameters())
print(f"final {F.cross_entropy(model(answers), votes).item():.6f}")
