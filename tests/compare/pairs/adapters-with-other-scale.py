"""A low-rank adapter on a frozen layer is scaled twice as much. Its second factor starts at zero.

stage = "gradients"
also_accept = ["forward"]
"""
import torch
import torch.nn.functional as F
from torch import nn

class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(16, 16).requires_grad_(False)
        self.down, self.up = nn.Parameter(torch.randn(16, 2)), nn.Parameter(torch.zeros(2, 16))

    def forward(self, x):
        #- return self.base(x) + x @ self.down @ self.up * 4
        return self.base(x) + x @ self.down @ self.up * 8  #+ blame

torch.manual_seed(106)
net = nn.Sequential(Adapted(), nn.Tanh(), Adapted())
opt = torch.optim.AdamW([p for p in net.parameters() if p.requires_grad])
for x in torch.randn(4, 12, 16):
    opt.zero_grad()
    F.mse_loss(net(x), x.flip(1)).backward()
    opt.step()
