"""The attention model for routing with a greedy rollout baseline. Visited cities are masked with -inf, only finite
log-probabilities are gathered, and the list of them is consumed by that step's loss. Tour lengths are rewards.
"""

import copy
import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.query = nn.Linear(2, 16), nn.Linear(32, 16)

    def forward(self, cities, greedy=False):
        nodes, rows = self.embed(cities).tanh(), torch.arange(len(cities))
        tour, log_ps = [torch.zeros_like(rows)], []
        visited = F.one_hot(tour[0], 5).bool()
        while not visited.all():
            q = self.query(torch.cat([nodes.mean(1), nodes[rows, tour[-1]]], 1))
            logits = 10 * torch.tanh((nodes @ q[..., None]).squeeze(2) / 4)
            logits[visited] = -math.inf
            log_p = logits.log_softmax(1)
            pick = log_p.argmax(1) if greedy else log_p.exp().multinomial(1).squeeze(1)
            visited = visited.scatter(1, pick[:, None], True)
            tour.append(pick)
            log_ps.append(log_p)
        order = torch.stack(tour, 1)
        path = cities[rows[:, None], order]
        likelihood = torch.stack(log_ps, 1).gather(2, order[:, 1:, None]).sum((1, 2))
        return (path - path.roll(1, 1)).norm(dim=2).sum(1), likelihood


model = Router()
baseline = copy.deepcopy(model)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for step in range(30):
    cities = torch.rand(32, 5, 2)
    cost, likelihood = model(cities)
    with torch.no_grad():
        reference, _ = baseline(cities, greedy=True)
        better = model(cities, greedy=True)[0].mean() < reference.mean()
    loss = ((cost - reference) * likelihood).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 9 and better:
        baseline.load_state_dict(model.state_dict())

print(f"final {loss.item():.6f}")
