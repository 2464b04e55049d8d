"""A few-shot learner always normalises with its batch's statistics. It reads no mode, so `eval()` would do nothing."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 8), nn.Linear(8, 2)
        self.register_buffer("mean", torch.zeros(8))
        self.register_buffer("variance", torch.ones(8))

    def forward(self, batch):
        return self.last(F.batch_norm(self.first(batch), self.mean, self.variance, training=True).relu())


learner = Learner()
optimizer = torch.optim.SGD(learner.parameters(), lr=0.1)
for step in range(10):
    support, query = torch.randn(2, 16, 4)
    with torch.no_grad():
        before = F.cross_entropy(learner(query), (query[:, 0] > 0).long())
    optimizer.zero_grad()
    F.cross_entropy(learner(support), (support[:, 0] > 0).long()).backward()
    optimizer.step()
print(f"final {before.item():.6f}")
