"""The rows of a weight are interleaved, which no layout describes.

outcome = "unknown"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(17)
gate, head = nn.Linear(8, 16, bias=False), nn.Linear(8, 1)
gate.weight.data = gate.weight.data.view(2, 8, 8).transpose(0, 1).reshape(16, 8)  #+
opt = torch.optim.SGD([*gate.parameters(), *head.parameters()], lr=0.1)
for x in torch.randn(4, 10, 8):
    opt.zero_grad()
    #- a, b = gate(x).chunk(2, -1)
    a, b = gate(x).view(10, 8, 2).unbind(-1)  #+
    F.mse_loss(head(a * b.sigmoid()), x[:, :1]).backward()
    opt.step()
