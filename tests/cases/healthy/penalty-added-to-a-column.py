"""A [12, 1] cost and a [12] penalty broadcast to [12, 12], but they are only added and then averaged. The mean of
that table is the sum of the two means, so the loss and every gradient are those of the program with matching
shapes.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
points = torch.randn(96, 6)
signs = (points[:, :1] + points[:, 1:2]).sign()
scorer = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(scorer.parameters(), lr=1e-2)

for epoch in range(3):
    for x, sign in zip(points.split(12), signs.split(12)):
        x = x.clone().requires_grad_()
        score = scorer(x)
        margin_cost = F.softplus(-sign * score)
        (slope,) = torch.autograd.grad(score.sum(), x, create_graph=True)
        steepness = 0.05 * slope.square().sum(dim=1)
        loss = (margin_cost + steepness).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final {loss.item():.6f}")
