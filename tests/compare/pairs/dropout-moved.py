"""Dropout is applied before the residual sum, and was after it.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.drop = nn.Linear(16, 16), nn.Dropout(0.1)

    def forward(self, x):
        h = self.mix(x).relu()
        #- return self.drop(x + h)
        return x + self.drop(h)  #+ blame

torch.manual_seed(113)
net = nn.Sequential(nn.Linear(8, 16), Block(), Block(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
