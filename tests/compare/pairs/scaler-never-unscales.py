"""The optimizer steps by itself, on scaled gradients.

stage = "gradients"
says = "128.00 times larger"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(117)
net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 1))
opt = torch.optim.Adam(net.parameters())
scaler = torch.amp.GradScaler("cpu", init_scale=128.0)  #+
for x in torch.randn(4, 32, 8):
    opt.zero_grad()
    loss = F.mse_loss(net(x), x[:, :1])
    #- loss.backward()
    scaler.scale(loss).backward()  #+ blame
    opt.step()  #: blame
