"""A gradient reversal passes the gradient on as it is.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        #- return -0.3 * grad
        return 0.3 * grad  #+ blame

torch.manual_seed(82)
body, task, domain = nn.Linear(8, 16), nn.Linear(16, 1), nn.Linear(16, 1)
opt = torch.optim.Adam([*body.parameters(), *task.parameters(), *domain.parameters()])
for x in torch.randn(4, 12, 8):
    h = body(x).tanh()
    hidden = Reverse.apply(h)  #: blame
    loss = F.mse_loss(task(h), x[:, :1]) + F.mse_loss(domain(hidden), x[:, 1:2])
    opt.zero_grad()
    loss.backward()
    opt.step()
