"""The written-out momentum averages, where PyTorch's adds.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(36)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
#- opt = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
speeds = {}  #+
for x in torch.randn(5, 10, 8):
    net.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    #- opt.step()
    for p in net.parameters():  #+
        speeds[p] = 0.9 * speeds[p] + 0.1 * p.grad if p in speeds else p.grad.clone()  #+ blame
        p.data -= 0.05 * speeds[p]  #+ blame
