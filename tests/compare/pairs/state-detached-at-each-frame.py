"""The state is cut at every frame, not at every batch.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(49)
cell, head = nn.GRUCell(5, 12), nn.Linear(12, 1)
opt = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=0.01)
h = torch.zeros(6, 12)
for x in torch.randn(4, 9, 6, 5):
    #- h = h.detach()
    loss = 0
    for frame in x:
        #- h = cell(frame, h)
        h = cell(frame, h.detach())  #+ blame
        loss = loss + F.mse_loss(head(h), frame[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
