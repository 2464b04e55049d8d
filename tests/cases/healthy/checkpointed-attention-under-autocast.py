"""The checkpoints restore autocast and the random state, so the recomputation is exact.
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)

stem = nn.Linear(6, 6)
net = nn.ModuleList([stem])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


one, two = nn.TransformerEncoderLayer(6, 2, 8), nn.TransformerEncoderLayer(6, 2, 8)


def forward(h):
    with torch.autocast("cpu"):
        return checkpoint(two, checkpoint(one, h, use_reentrant=True), use_reentrant=False).float()


train(forward)
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
