"""The clip comes too late.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(85)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    #- nn.utils.clip_grad_norm_(net.parameters(), 0.1)
    opt.step()  #: blame
    nn.utils.clip_grad_norm_(net.parameters(), 0.1)  #+ blame
