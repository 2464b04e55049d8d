"""The critic is cleared after its update, so the actor's pass stays in its gradient.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(68)
actor, critic = nn.Linear(6, 2), nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
opt_a, opt_c = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())
for batch in torch.randn(5, 12, 8):
    #- opt_c.zero_grad()
    F.mse_loss(critic(batch), batch[:, :1]).backward()  #: blame
    opt_c.step()  #: blame
    opt_c.zero_grad()  #+ blame
    opt_a.zero_grad()
    (-critic(torch.cat([batch[:, :6], actor(batch[:, :6])], 1)).mean()).backward()  #: blame
    opt_a.step()
