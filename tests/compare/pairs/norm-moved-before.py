"""A post-norm block became a pre-norm one.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(16), nn.Linear(16, 16)

    def forward(self, x):
        #- return self.norm(x + self.mix(x).relu())
        return x + self.mix(self.norm(x)).relu()  #+ blame

torch.manual_seed(76)
net = nn.Sequential(nn.Linear(8, 16), Block(), Block(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
