"""A reentrant checkpoint whose input needs no gradient gives its weights none.

stage = "gradients"
names = ["stem"]
says = "get no gradient"
"""
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(45)
stem, head = nn.Sequential(nn.Linear(8, 16), nn.GELU()), nn.Linear(16, 1)
opt = torch.optim.Adam([*stem.parameters(), *head.parameters()])
for x in torch.randn(4, 10, 8):
    #- h = stem(x)
    h = checkpoint(stem, x, use_reentrant=True)  #+ blame
    opt.zero_grad()
    F.mse_loss(head(h), x[:, :1]).backward()
    opt.step()
