"""The update lost its parentheses.

stage = "update"
says = "never updates"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(101)
net = nn.Linear(8, 1)
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(6, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()  #: blame
    #- opt.step()
    opt.step  #+ blame
