"""The update was meant to come every second micro-batch.

stage = "inputs"
also_accept = ["gradients", "update"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(69)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters())
for index, x in enumerate(torch.randn(10, 6, 8)):
    (F.mse_loss(net(x), x[:, :1]) / 2).backward()
    #- if (index + 1) % 2 == 0:
    if index % 2 == 0:  #+ blame
        opt.step()  #: blame
        opt.zero_grad()
