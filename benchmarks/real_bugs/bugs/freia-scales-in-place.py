"""The block multiplies its subnet's output in place, and the subnet's last activation had saved it.

Advice: Have the subnet return a clone or end without the activation, or have the library multiply out of place.

report = "https://github.com/vislearn/FrEIA/pull/164"
pins = ["FrEIA==0.2", "scipy==1.16.3"]
kinds = ["inplace-write"]
error = "modified by an inplace operation"
fault = ["all_in_one_block.py:213"]
"""

import torch
from FrEIA.framework import SequenceINN
from FrEIA.modules import AllInOneBlock
from torch import nn


def subnet(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs), nn.Tanh())  #: blame


torch.manual_seed(0)
flow = SequenceINN(4)
flow.append(AllInOneBlock, subnet_constructor=subnet)
optimizer = torch.optim.Adam(flow.parameters())
for _ in range(10):
    latent, log_det = flow(torch.randn(16, 4))  #: blame
    loss = (latent.square().sum(1) / 2 - log_det).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
