"""The checkpointed blocks use dropout and change state on every call (BatchNorm's running statistics and a
counter), but the random state is restored and that state does not feed the output, so the recomputation is exact.
The closure over the loop variable is bound by a helper.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2))
        self.calls = 0

    def forward(self, h):
        self.calls += 1
        return self.body(h)


def residual(block):
    return lambda h: h + block(h)


torch.manual_seed(9)
stem, blocks, head = nn.Linear(6, 16), nn.ModuleList([Block(16), Block(16)]), nn.Linear(16, 2)
optimizer = torch.optim.Adam(nn.ModuleList([stem, blocks, head]).parameters(), lr=2e-2)
for _ in range(40):
    x = torch.randn(48, 6)
    h = stem(x)
    for block in blocks:
        h = checkpoint(residual(block), h, use_reentrant=False)
    loss = F.cross_entropy(head(h), (x[:, 0] * x[:, 1] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
