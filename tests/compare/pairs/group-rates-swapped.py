"""The head and the body have each other's learning rates.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(111)
body, head = nn.Linear(8, 16), nn.Linear(16, 1)
opt = torch.optim.SGD(  #: blame
    #- [{"params": body.parameters(), "lr": 0.01}, {"params": head.parameters()}],
    [{"params": head.parameters(), "lr": 0.01}, {"params": body.parameters()}],  #+
    lr=0.1,
)
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(head(body(x).relu()), x[:, :1]).backward()
    opt.step()
