"""Reentrant checkpoints around blocks with dropout."""
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(44)
stem = nn.Linear(8, 16)
blocks = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Dropout(0.2)) for _ in range(3))
opt = torch.optim.Adam([*stem.parameters(), *blocks.parameters()])
for x in torch.randn(4, 10, 8):
    h = stem(x)
    for block in blocks:
        #- h = h + block(h)
        h = h + checkpoint(block, h, use_reentrant=True)  #+
    opt.zero_grad()
    h.square().mean().backward()
    opt.step()
