"""A squeeze is lost, so the loss compares every pair.

stage = "forward"
also_accept = ["gradients"]
"""
import torch
from torch import nn

torch.manual_seed(77)
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    #- guess = net(x).squeeze(1)
    guess = net(x)  #+ blame
    loss = (guess - x[:, 0]).square().mean()  #: blame
    loss.backward()
    opt.step()
