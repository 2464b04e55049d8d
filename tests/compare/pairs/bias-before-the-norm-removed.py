"""A bias that BatchNorm cancels is removed; its gradient was nothing but rounding.

outcome = "unknown"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(92)
net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 1))
net[0].bias = None  #+
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
