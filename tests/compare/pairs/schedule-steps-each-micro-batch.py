"""The schedule steps for each micro-batch.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(84)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
opt = torch.optim.AdamW(net.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(opt, 0.01, total_steps=40)
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    for part in x.chunk(2):
        (F.mse_loss(net(part), part[:, :1]) / 2).backward()
        schedule.step()  #+ blame
    opt.step()
    #- schedule.step()
