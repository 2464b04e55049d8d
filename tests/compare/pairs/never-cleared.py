"""The refactor lost zero_grad.

stage = "gradients"
says = "adds each gradient to that of the step before"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(6)
net = nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 12, 8):
    #- opt.zero_grad()
    loss = F.mse_loss(net(x), x[:, :1])
    loss.backward()  #: blame
    opt.step()  #: blame
