"""One parameter group takes the place of two, so weight decay now reaches biases and norms.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(28)
net = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 1))
#- groups = [{"params": [p for p in net.parameters() if p.dim() == n], "weight_decay": 0.01 * (n - 1)} for n in (1, 2)]
#- opt = torch.optim.AdamW(groups, lr=1e-3)
opt = torch.optim.AdamW(net.parameters(), lr=1e-3, weight_decay=0.01)  #+ blame
for x in torch.randn(4, 10, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
