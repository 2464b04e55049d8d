"""batch_first is lost.

stage = "forward"
names = ["attention"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(90)
#- attention = nn.MultiheadAttention(16, 2, batch_first=True)
attention = nn.MultiheadAttention(16, 2)  #+ blame
opt = torch.optim.Adam(attention.parameters())
for x in torch.randn(4, 5, 7, 16):
    out, _ = attention(x, x, x)  #: blame
    opt.zero_grad()
    F.mse_loss(out, x.flip(1)).backward()
    opt.step()
