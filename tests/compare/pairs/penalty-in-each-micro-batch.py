"""The weight penalty is added once for each micro-batch, and not divided.

stage = "gradients"
also_accept = ["forward"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(73)
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    #- loss = F.mse_loss(net(x), x[:, :1]) + 0.01 * net[0].weight.square().sum()
    #- loss.backward()
    for part in x.chunk(3):  #+
        fit = F.mse_loss(net(part), part[:, :1]) / 3  #+
        loss = fit + 0.01 * net[0].weight.square().sum()  #+ blame
        loss.backward()  #+ blame
    opt.step()
