"""Each reentrant checkpoint captures the conditioning tensor through a closure instead of taking it as an input, so
every block's nested backward runs through the conditioning network and the first one frees it.

Repair: Pass the conditioning tensor to checkpoint() as an argument.

error = "Trying to backward through the graph a second time"
names = ["style"]
"""

from functools import partial  #: broken
#: broken
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.mix = nn.Linear(dim, dim)
        self.gain = nn.Linear(dim, dim)

    def forward(self, h, style):
        return h + F.gelu(self.mix(h)) * self.gain(style)


class Denoiser(nn.Module):
    def __init__(self, dim=8, depth=3):
        super().__init__()
        self.enter, self.leave = nn.Linear(4, dim), nn.Linear(dim, 4)
        self.time = nn.Sequential(nn.Linear(1, dim), nn.SiLU(), nn.Linear(dim, dim))
        self.blocks = nn.ModuleList(Block(dim) for _ in range(depth))

    def forward(self, x, t):
        h = self.enter(x)
        style = self.time(t)
        for block in self.blocks:
            h = checkpoint(partial(block, style=style), h, use_reentrant=True)  #: broken blame
            #+ h = checkpoint(block, h, style, use_reentrant=True)
        return self.leave(h)


torch.manual_seed(18)
model = Denoiser()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(6):
    clean, noise, t = torch.randn(10, 4), torch.randn(10, 4), torch.rand(10, 1)
    loss = F.mse_loss(model(torch.lerp(clean, noise, t), t), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
