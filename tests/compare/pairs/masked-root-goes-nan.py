"""`where` hides a square root's NaN from the forward pass only.

stage = "gradients"
says = "the forward pass agrees"
"""
import torch
from torch import nn

torch.manual_seed(98)
net = nn.Linear(8, 4)
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for x in torch.randn(4, 12, 8):
    h = net(x)
    #- root = h.clamp(min=0.1).sqrt()
    root = torch.where(h > 0.1, h.sqrt(), 0.1**0.5)  #+ blame
    opt.zero_grad()
    root.mean().backward()
    opt.step()
