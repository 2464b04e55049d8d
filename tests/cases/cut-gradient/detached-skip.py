"""The skip connection is a fresh leaf, so its share of the gradient stops in shortcut.grad. self.shrink still gets
a gradient through the blocks, but a wrong one.

Repair: Add coarse itself instead of a detached copy.

names = ["shortcut", "coarse"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def branch(width):
    return nn.Sequential(nn.Conv3d(width, width, 3, padding=1), nn.BatchNorm3d(width), nn.PReLU(width))


class Coupling(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.f = branch(width // 2)
        self.g = branch(width // 2)

    def forward(self, x):
        left, right = x.chunk(2, dim=1)
        left = left + self.f(right)
        right = right + self.g(left)
        return torch.cat([left, right], dim=1)


class Encoder(nn.Module):
    def __init__(self, channels, depth):
        super().__init__()
        width = channels * 2
        self.shrink = nn.Sequential(nn.Conv3d(channels, width, 2, stride=2), nn.BatchNorm3d(width), nn.PReLU(width))
        self.body = nn.ModuleList(Coupling(width) for _ in range(depth))
        self.act = nn.PReLU(width)

    def forward(self, volume):
        coarse = self.shrink(volume)
        features = coarse
        for block in self.body:
            features = block(features)
        shortcut = coarse.detach().clone()  #: broken blame
        shortcut.requires_grad = True  #: broken blame
        return self.act(features + shortcut)  #: broken
        #+ return self.act(features + coarse)


net = Encoder(channels=2, depth=2)
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)
history = []

for step in range(6):
    scan = torch.rand(2, 2, 8, 8, 8)
    wanted = F.avg_pool3d(scan, 2).repeat(1, 2, 1, 1, 1)
    optimizer.zero_grad()
    loss = F.l1_loss(net(scan), wanted)
    loss.backward()
    optimizer.step()
    history.append(loss.detach())

print(f"final {history[-1].item():.6f}")
