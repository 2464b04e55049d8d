"""Each checkpoint's lambda runs the last block again.

stage = "gradients"
"""
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(46)
stem = nn.Linear(8, 16)
blocks = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(3))
opt = torch.optim.Adam([*stem.parameters(), *blocks.parameters()])
for x in torch.randn(4, 10, 8):
    h = stem(x)
    for block in blocks:
        #- h = block(h)
        h = checkpoint(lambda t: block(t), h, use_reentrant=False)  #+ blame
    opt.zero_grad()
    h.square().mean().backward()
    opt.step()
