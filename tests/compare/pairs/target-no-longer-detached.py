"""The bootstrapped target lets the gradient through.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(40)
q = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
opt = torch.optim.Adam(q.parameters())
for state, after in torch.randn(4, 2, 12, 6):
    #- target = 1 + 0.9 * q(after).max(1).values.detach()
    target = 1 + 0.9 * q(after).max(1).values  #+ blame
    loss = F.smooth_l1_loss(q(state)[:, 0], target)  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()
