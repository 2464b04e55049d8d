"""The checkpoint does not restore the random state, and the blocks use dropout. The backward pass recomputes them
with other masks, so the gradient belongs to a different function than the loss.

Repair: Leave preserve_rng_state at True.

names = ["block", "blocks", "run_block", "checkpoint"]
"""

import functools

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

run_block = functools.partial(checkpoint, use_reentrant=False, preserve_rng_state=False)  #: broken blame
#+ run_block = functools.partial(checkpoint, use_reentrant=False)


class Scorer(nn.Module):
    def __init__(self, width=24, depth=3, drop=0.4):
        super().__init__()
        self.stem = nn.Linear(10, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Dropout(drop), nn.Linear(width, width))
            for _ in range(depth)
        )
        self.score = nn.Linear(width, 1)

    def forward(self, pair):
        h = self.stem(pair)
        for block in self.blocks:
            h = h + run_block(block, h)  #: blame
        return self.score(h).squeeze(1)


def agreement(pair):
    return (pair[:, :2] * pair[:, 5:7]).sum(1)


torch.manual_seed(0)
model = Scorer()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(70):
    pair = torch.randn(64, 10)
    loss = F.mse_loss(model(pair), agreement(pair))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
