"""The mask of visited stops is updated in place after masked_fill has saved it for backward.

Repair: Make a new mask at each decoding step.

error = "modified by an inplace operation"
names = ["visited"]
"""

import torch
import torch.nn as nn
#+ import torch.nn.functional as F

STOPS, BATCH = 6, 12


class Pointer(nn.Module):
    def __init__(self, width=12):
        super().__init__()
        self.embed = nn.Linear(2, width)
        self.cell = nn.GRUCell(width, width)
        self.query = nn.Linear(width, width)

    def forward(self, points):
        keys = self.embed(points)
        rows = torch.arange(len(points))
        hidden = current = keys.mean(1)
        visited = torch.zeros(len(points), STOPS, dtype=torch.bool)
        route, log_prob = [], 0
        for _ in range(STOPS):
            hidden = self.cell(current, hidden)
            scores = torch.einsum("bd,bnd->bn", self.query(hidden), keys)
            choice = torch.distributions.Categorical(logits=scores.masked_fill(visited, -1e9))
            stop = choice.sample()
            log_prob = log_prob + choice.log_prob(stop)
            visited[rows, stop] = True  #: broken blame
            #+ visited = visited | F.one_hot(stop, STOPS).bool()
            current = keys[rows, stop]
            route.append(points[rows, stop])
        return torch.stack(route, dim=1), log_prob


def tour_length(route):
    return (route - route.roll(1, dims=1)).norm(dim=-1).sum(1)


torch.manual_seed(20)
model = Pointer()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for step in range(5):
    route, log_prob = model(torch.rand(BATCH, STOPS, 2))
    length = tour_length(route)
    loss = ((length - length.mean()) * log_prob).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
