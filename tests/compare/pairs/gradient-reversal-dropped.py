"""The Function that reversed the gradient is no longer called. The operations around it are innocent.

stage = "gradients"
"""
import torch
from torch import nn


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad


torch.manual_seed(0)
body, task, domain = nn.Linear(4, 6), nn.Linear(6, 1), nn.Linear(6, 1)
opt = torch.optim.SGD([*body.parameters(), *task.parameters(), *domain.parameters()], lr=0.1)
for x in torch.randn(4, 8, 4):
    features = body(x).tanh()
    fit = task(features).square().mean()
    #- confusion = domain(Reverse.apply(features)).sigmoid().mean()
    confusion = domain(features).sigmoid().mean()  #+ blame
    opt.zero_grad()
    (fit + confusion).backward()
    opt.step()
