"""A term of the loss goes through Python.

stage = "gradients"
says = "is cut at `item`"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(42)
body, head = nn.Linear(8, 16), nn.Linear(16, 1)
opt = torch.optim.Adam([*body.parameters(), *head.parameters()])
for x in torch.randn(4, 10, 8):
    h = body(x).tanh()
    #- penalty = h.square().mean()
    penalty = h.square().mean().item()  #+ blame
    loss = F.mse_loss(head(h), x[:, :1]) + 0.1 * penalty  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()
