"""AdamW's decay is written out before Adam's update."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(30)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
#- opt = torch.optim.AdamW(net.parameters(), lr=0.01, weight_decay=0.1)
opt = torch.optim.Adam(net.parameters(), lr=0.01)  #+
for x in torch.randn(4, 10, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    for p in net.parameters():  #+
        p.data.mul_(1 - 0.01 * 0.1)  #+
    opt.step()
