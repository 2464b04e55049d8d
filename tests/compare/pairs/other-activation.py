"""One layer of a Sequential is another.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(24)
#- net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
net = nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Linear(16, 1))  #+ blame
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 10, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
