"""The frozen layer is drawn after the head, and so holds other values.

stage = "weights"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(107)
head = nn.Linear(16, 1)
torch.rand(1)  #+ blame
backbone = nn.Linear(8, 16).requires_grad_(False)  #: blame
opt = torch.optim.Adam(head.parameters())
for x in torch.randn(4, 12, 8, generator=torch.Generator().manual_seed(1)):
    opt.zero_grad()
    F.mse_loss(head(backbone(x).relu()), x[:, :1]).backward()
    opt.step()
