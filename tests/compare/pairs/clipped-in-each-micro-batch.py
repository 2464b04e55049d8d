"""The clip runs after every micro-batch, not once before the update.

stage = "gradients"
says = "between the backward passes"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(4)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x in 3 * torch.randn(4, 12, 8):
    opt.zero_grad()
    for part in x.chunk(3):
        loss = F.mse_loss(net(part), part[:, :1]) / 3
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)  #+ blame
    #- nn.utils.clip_grad_norm_(net.parameters(), 0.5)
    opt.step()
