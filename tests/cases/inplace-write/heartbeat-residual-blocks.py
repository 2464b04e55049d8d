"""The skip connection is added with += onto the output of a ReLU, which saved that output for backward.

Repair: Add out of place.

error = "modified by an inplace operation"
names = ["out"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Block(nn.Module):
    def __init__(self, channels, dilation):
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv1d(channels, channels, 3, padding=dilation, dilation=dilation),
            nn.BatchNorm1d(channels),
            nn.ReLU(inplace=True),
        )

    def forward(self, x):
        out = self.branch(x)
        out += x  #: broken blame
        #+ out = out + x
        return out


class RhythmNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(2, 6, 5, stride=2)
        self.blocks = nn.Sequential(*[Block(6, 2**i) for i in range(3)])
        self.head = nn.Linear(6, 3)

    def forward(self, leads):
        x = self.stem(leads)
        x *= 0.5
        return self.head(self.blocks(x).mean(-1))


torch.manual_seed(16)
model = RhythmNet()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
clock = torch.linspace(0, 12, 40)
for step in range(6):
    rhythm = torch.randint(3, (8,))
    leads = torch.sin((1 + rhythm)[:, None, None] * clock) + 0.2 * torch.randn(8, 2, 40)
    loss = F.cross_entropy(model(leads), rhythm)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
