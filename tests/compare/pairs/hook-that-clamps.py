"""A hook that was meant for logging returns a clamped gradient.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(47)
body, head = nn.Linear(8, 16), nn.Linear(16, 1)
opt = torch.optim.Adam([*body.parameters(), *head.parameters()])
for x in torch.randn(4, 10, 8):
    h = body(x).tanh()
    h.register_hook(lambda grad: grad.clamp(-0.02, 0.02))  #+ blame
    opt.zero_grad()
    F.mse_loss(head(h), x[:, :1]).backward()
    opt.step()
