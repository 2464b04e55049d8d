"""Adam forgets its moments.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(32)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
#- opt = torch.optim.Adam(net.parameters())
for x in torch.randn(5, 10, 8):
    opt = torch.optim.Adam(net.parameters())  #+ blame
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
