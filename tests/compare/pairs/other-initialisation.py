"""The last layer now starts at zero.

stage = "weights"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(93)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))  #: blame
nn.init.zeros_(net[2].weight)  #+ blame
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
