"""The samples are shuffled and their targets are not.

stage = "inputs"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(26)
xs, ys = torch.randn(24, 8), torch.randint(3, (24,))
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
opt = torch.optim.Adam(net.parameters())
for _ in range(4):
    order = torch.randperm(24)
    #- x, y = xs[order], ys[order]
    x, y = xs[order], ys[:24]  #+ blame
    opt.zero_grad()
    F.cross_entropy(net(x), y).backward()
    opt.step()
