"""functools.cache keeps the normalised adjacency, which depends on learned edge weights, with its first graph.

Repair: Drop the cache.

error = "Trying to backward through the graph a second time"
names = ["adjacency", "normalised", "edge_logits"]
"""

import functools  #: broken
#: broken
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(3)


class LearnedGraph(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.edge_logits = nn.Parameter(torch.randn(n, n))
        self.readout = nn.Linear(4, 2)

    @functools.cache  # noqa: B019  #: broken blame
    def normalised(self, temperature):
        return (self.edge_logits / temperature).softmax(-1)  #: blame

    def forward(self, x):
        adjacency = self.normalised(0.5)  #: blame
        return self.readout(adjacency @ x)  #: blame


model, x, y = LearnedGraph(7), torch.randn(7, 4), torch.randint(2, (7,))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(6):
    loss = F.cross_entropy(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
