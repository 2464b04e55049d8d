"""A table is cached behind an early return and emptied only after the update, so the second micro-batch fails.

Repair: Take the cache out.

error = "Trying to backward through the graph a second time"
names = ["kept"]
says = ["correct only if the cache is emptied after each update"]
"""

import torch
from torch import nn

torch.manual_seed(0)


class Items(nn.Module):
    def __init__(self):
        super().__init__()
        self.raw, self.mix = nn.Embedding(10, 4), nn.Linear(4, 4)
        self.kept = None

    def table(self):
        if self.kept is not None:  #: broken
            return self.kept  #: broken
        rows = self.mix(self.raw.weight).tanh()
        self.kept = rows  #: blame
        return rows

    def forward(self, numbers):
        return self.table()[numbers]


items = Items()
optimizer = torch.optim.SGD(items.parameters(), lr=0.1)
for step in range(4):
    optimizer.zero_grad()
    for numbers in torch.randint(0, 10, (2, 8)):
        loss = (items(numbers) - 0.5).square().mean()
        loss.backward()
    optimizer.step()
    items.kept = None
print(f"final {loss.item():.6f}")
