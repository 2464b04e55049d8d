"""The update makes new tensors, with a higher rate.

stage = "update"
"""
import torch
from torch import nn

torch.manual_seed(96)
w = torch.randn(8, 1, requires_grad=True)
for x in torch.randn(6, 12, 8):
    (gradient,) = torch.autograd.grad((x @ w - x[:, :1]).square().mean(), w)
    #- w = (w - 0.05 * gradient).detach().requires_grad_()
    w = (w - 0.06 * gradient).detach().requires_grad_()  #+
