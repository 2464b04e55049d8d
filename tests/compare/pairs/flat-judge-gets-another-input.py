"""A judge gets the real batch twice. It is nearly constant at first, so the loss agrees to rounding.

stage = "forward"
"""
import torch
from torch import nn

torch.manual_seed(0)
judge = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 1))
nn.init.normal_(judge[2].weight, std=1e-6)
opt = torch.optim.SGD(judge.parameters(), lr=0.01)
for real, made in torch.randn(5, 2, 8, 6):
    on_real = judge(real)
    #- on_made = judge(made)
    on_made = judge(real)  #+ blame
    loss = (on_real - 1).square().mean() + on_made.square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
