"""Both [N, 1] against [N] broadcasts are meant. The ranking loss compares every item with every other, and the
pinball loss compares each target with every quantile, of which there happen to be as many as items.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

ITEMS = 16
LEVELS = (torch.arange(16) + 0.5) / 16


def ranking_loss(scores, grades):
    margins = scores - scores.squeeze(1)
    better = (grades.unsqueeze(1) > grades).float()
    return (F.softplus(-margins) * better).sum() / better.sum()


def pinball_loss(quantiles, grades):
    miss = grades.unsqueeze(1) - quantiles
    return torch.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean()


torch.manual_seed(2)
ranker = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 1))
quantiles = nn.Parameter(torch.zeros(len(LEVELS)))
optimizer = torch.optim.Adam([*ranker.parameters(), quantiles], lr=3e-2)
for _ in range(50):
    items = torch.randn(ITEMS, 5)
    grades = items[:, 0] - items[:, 1].abs()
    loss = ranking_loss(ranker(items), grades) + pinball_loss(quantiles, grades)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
