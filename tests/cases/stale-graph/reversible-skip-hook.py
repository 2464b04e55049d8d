"""The hook starts a nested backward that does not stop at the block input, so it frees the graph of self.shrink;
the outer backward then reaches that graph again through the skip connection.

Repair: Recompute inside the graph (checkpoint or an autograd.Function) so that the input gradient is handed back to
the one outer backward.

error = "Trying to backward through the graph a second time"
names = ["coarse", "x"]
"""

import torch
import torch.nn.functional as F
from torch import nn
#+ from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def branch(width):
    return nn.Sequential(nn.Conv3d(width, width, 3, padding=1), nn.GroupNorm(1, width), nn.PReLU(width))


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


class Reversible(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        with torch.no_grad():  #: broken
            y = self.inner(x)  #: broken
        y.requires_grad_()  #: broken
#: broken
        def replay(grad):  #: broken
            with torch.enable_grad():  #: broken
                self.inner(x).backward(grad)  #: broken blame
#: broken
        y.register_hook(replay)  #: broken blame
        return y  #: broken
        #+ return checkpoint(self.inner, x, use_reentrant=False)


def make_block(width):
    return Reversible(Coupling(width))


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
            features = block(features)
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
