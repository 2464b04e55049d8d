"""The weights themselves are cast to bfloat16."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(94)
net = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 2))
data = torch.randn(4, 32, 8)
net, data = net.bfloat16(), data.bfloat16()  #+
opt = torch.optim.AdamW(net.parameters(), lr=0.01)
for x in data:
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :2]).backward()
    opt.step()
