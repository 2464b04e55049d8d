"""Bare tensors and an update by hand, with the mean over micro-batches folded into the rate."""
import torch
from torch import nn

torch.manual_seed(37)
w, b = torch.randn(8, 1, requires_grad=True), torch.zeros(1, requires_grad=True)
for x in torch.randn(5, 12, 8):
    #- (x @ w + b - x[:, :1]).square().mean().backward()
    for part in x.chunk(3):  #+
        (part @ w + b - part[:, :1]).square().mean().backward()  #+
    with torch.no_grad():
        for p in (w, b):
            #- p -= 0.06 * p.grad
            p -= 0.06 / 3 * p.grad  #+
            p.grad.zero_()
