r"""A library differentiates the output for a saliency map, which frees the graph that training needs.

Repair: Give it a forward pass of its own.

error = "Trying to backward through the graph a second time"
advises = ["^.*forward pass", 'patch.*`retain_graph=True`.*lib\.py']
never_says = ["help: pass"]
"""

import torch
from torch import nn

from kit import lib

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
rows = x.requires_grad_()
net = mlp()
out = net(rows).sum()
saliency = lib.saliency(out, rows)  #: broken blame
#+ saliency = lib.saliency(net(rows).sum(), rows)
(2 * out).backward()
print(f"final {saliency.sum().item():.6f}")


#== kit/lib.py
import torch


def saliency(output, inputs):
    return torch.autograd.grad(output, inputs)[0].abs()  #: shows


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
