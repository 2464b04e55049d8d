"""A Function that both programs have gets a wrong backward.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        gate = x.sigmoid()
        #- slope = gate * (1 + x * (1 - gate))
        slope = gate + x * (1 - gate)  #+ blame
        return grad * slope

torch.manual_seed(104)
body, head = nn.Linear(8, 16), nn.Linear(16, 1)
opt = torch.optim.Adam([*body.parameters(), *head.parameters()])
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(head(Swish.apply(body(x))), x[:, :1]).backward()
    opt.step()
