"""A pattern meant for the first layer freezes the norm as well.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(50)
net = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Linear(16, 1))
for name, p in net.named_parameters():
    #- p.requires_grad = not name.startswith("0")
    p.requires_grad = name.startswith("2")  #+ blame
opt = torch.optim.Adam([p for p in net.parameters() if p.requires_grad])
for x in torch.randn(4, 10, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
