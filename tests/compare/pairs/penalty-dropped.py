"""A term of the loss is gone.

stage = "forward"
also_accept = ["gradients"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(43)
body, head = nn.Linear(8, 16), nn.Linear(16, 1)
opt = torch.optim.Adam([*body.parameters(), *head.parameters()])
for x in torch.randn(4, 10, 8):
    h = body(x).tanh()
    loss = F.mse_loss(head(h), x[:, :1])  #: blame
    #- loss = loss + 0.1 * h.square().mean()
    opt.zero_grad()
    loss.backward()  #: blame
    opt.step()
