"""Four steps of an attack come before each update, whose rate has changed.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(121)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
#- opt = torch.optim.SGD(net.parameters(), lr=0.1)
opt = torch.optim.SGD(net.parameters(), lr=0.2)  #+ blame
for x in torch.randn(4, 12, 8):
    delta = torch.zeros_like(x, requires_grad=True)
    for _ in range(4):
        F.mse_loss(net(x + delta), x[:, :1]).backward()
        delta.data += 0.01 * delta.grad.sign()
        delta.grad = None
    opt.zero_grad()
    F.mse_loss(net(x + delta.detach()), x[:, :1]).backward()
    opt.step()
