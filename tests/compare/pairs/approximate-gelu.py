"""GELU is approximated with tanh.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(115)
body, head = nn.Linear(8, 32), nn.Linear(32, 1)
opt = torch.optim.Adam([*body.parameters(), *head.parameters()])
for x in 3 * torch.randn(4, 12, 8):
    #- h = F.gelu(body(x))
    h = F.gelu(body(x), approximate="tanh")  #+ blame
    opt.zero_grad()
    F.mse_loss(head(h), x[:, :1]).backward()
    opt.step()
