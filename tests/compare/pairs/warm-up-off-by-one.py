"""The new schedule starts one step later.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(34)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
#- schedule = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: (step + 1) / 10)
schedule = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: step / 10)  #+ blame
for x in torch.randn(5, 10, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
    schedule.step()
