"""Adam takes the place of AdamW.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(29)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
#- opt = torch.optim.AdamW(net.parameters(), weight_decay=0.01)
opt = torch.optim.Adam(net.parameters(), weight_decay=0.01)  #+ blame
for x in torch.randn(4, 10, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
