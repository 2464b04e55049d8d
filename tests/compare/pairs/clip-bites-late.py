"""A lower threshold matters only in step 3, whose batch is larger.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(86)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters())
#- LIMIT = 50.0
LIMIT = 5.0  #+ blame
for size, x in zip((1, 1, 4, 1), torch.randn(4, 12, 8)):
    opt.zero_grad()
    F.mse_loss(net(size * x), size * x[:, :1]).backward()
    nn.utils.clip_grad_norm_(net.parameters(), LIMIT)  #: blame
    opt.step()
