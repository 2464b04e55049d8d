"""zero_grad moved into the loop, so only the last micro-batch counts.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(3)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.AdamW(net.parameters())
for x in torch.randn(4, 12, 8):
    #- opt.zero_grad()
    #- F.mse_loss(net(x), x[:, :1]).backward()
    for part in x.chunk(3):  #+
        opt.zero_grad()  #+ blame
        loss = F.mse_loss(net(part), part[:, :1]) / 3  #+
        loss.backward()  #+
    opt.step()
