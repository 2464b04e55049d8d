"""The mask that masked_fill saved is updated in place for the next city.

Repair: Scatter out of place.

error = "modified by an inplace operation"
names = ["visited"]
"""

import torch
from torch import distributions as D
from torch import nn

torch.manual_seed(21)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


scorer = mlp(4, 1)
opt = torch.optim.Adam(scorer.parameters(), lr=0.01)


def tour(cities):
    visited = torch.zeros(cities.shape[:2], dtype=torch.bool)
    here, length, logp = cities[:, 0], 0, 0
    for _ in range(cities.size(1) - 1):
        scores = scorer(torch.cat([cities, here[:, None].expand_as(cities)], -1)).squeeze(-1)
        dist = D.Categorical(logits=scores.masked_fill(visited, -1e9))
        pick = dist.sample()
        logp += dist.log_prob(pick)
        visited.scatter_(1, pick[:, None], True)  #: broken blame
        #+ visited = visited.scatter(1, pick[:, None], True)
        there = cities[torch.arange(len(cities)), pick]
        length, here = length + (there - here).norm(dim=1), there
    return length, logp


for cities in torch.rand(4, 6, 5, 2):
    length, logp = tour(cities)
    loss = ((length - length.mean()) * logp).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
