"""The second beta is 0.95 and was 0.999, with micro-batches.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(83)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
#- opt = torch.optim.AdamW(net.parameters())
opt = torch.optim.AdamW(net.parameters(), betas=(0.9, 0.95))  #+ blame
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    #- F.mse_loss(net(x), x[:, :1]).backward()
    for part in x.chunk(2):  #+
        (F.mse_loss(net(part), part[:, :1]) / 2).backward()  #+
    opt.step()
