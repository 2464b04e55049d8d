"""Quasi-Newton and conjugate-gradient fits of a small network, with line searches.

pins = ["pytorch-minimize==0.1.0", "scipy==1.16.3"]
"""

import torch
from torch import nn
from torchmin import Minimizer

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
for method in "l-bfgs", "cg":
    net = nn.Sequential(nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 3))
    optimizer = Minimizer(net.parameters(), method=method, max_iter=8)

    def closure(net=net):
        net.zero_grad()
        return nn.functional.cross_entropy(net(features), labels)

    optimizer.step(closure)
