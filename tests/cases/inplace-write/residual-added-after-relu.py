"""The shortcut is added with += to the output of a ReLU, which saved that output for backward.

Repair: Write out = out + x.

error = "modified by an inplace operation"
names = ["out"]
"""

import torch
import torch.nn.functional as F
from blocks_broken import Residual  #: broken
#+ from blocks_fixed import Residual
from torch import nn

torch.manual_seed(25)
net = nn.Sequential(nn.Conv1d(2, 6, 3), Residual(6), Residual(6), nn.AdaptiveAvgPool1d(1), nn.Flatten())
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)
for signals in torch.randn(5, 8, 2, 12):
    loss = F.cross_entropy(net(signals), signals[:, 0, :6].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== blocks_broken.py -> blocks_fixed.py
from torch import nn


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, 3, padding=1)
        self.norm = nn.BatchNorm1d(channels)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.relu(self.norm(self.conv(x)))
        out += x  #: broken blame
        #+ out = out + x
        return out
