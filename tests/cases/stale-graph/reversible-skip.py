"""Needs memcnn 1.2.1 (1.5.2 does not crash). Its wrapper starts a nested backward from a tensor hook
(memcnn/models/revop.py:38) that runs on through the block input and frees the graph of self.shrink; the outer
backward then reaches the same graph through the skip connection.

Repair: Upgrade memcnn (1.5.2 uses an autograd.Function), or on 1.2.1 pass disable=True; never detach the skip.

error = "Trying to backward through the graph a second time"
names = ["coarse", "features"]
requires = ["memcnn"]
"""

import memcnn
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def branch(width):
    return nn.Sequential(nn.Conv3d(width, width, 3, padding=1), nn.BatchNorm3d(width), nn.PReLU(width))


def make_block(width):
    coupling = memcnn.AdditiveCoupling(branch(width // 2), branch(width // 2))
    return memcnn.InvertibleModuleWrapper(coupling, keep_input=True, keep_input_inverse=True)  #: broken blame
    #+ return memcnn.InvertibleModuleWrapper(coupling, keep_input=True, keep_input_inverse=True, disable=True)


class Encoder(nn.Module):
    def __init__(self, channels, depth):
        super().__init__()
        width = channels * 2
        self.shrink = nn.Sequential(nn.Conv3d(channels, width, 2, stride=2), nn.BatchNorm3d(width), nn.PReLU(width))
        self.body = nn.ModuleList(make_block(width) for _ in range(depth))
        self.act = nn.PReLU(width)

    def forward(self, volume):
        coarse = self.shrink(volume)
        features = coarse
        for block in self.body:
            features = block(features)  #: blame
        return self.act(features + coarse)  #: blame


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
