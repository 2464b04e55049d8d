"""The vertices are rebound to their deformed version, so each step builds on the last step's graph.

Repair: Deform the template afresh.

error = "Trying to backward through the graph a second time"
names = ["vertices"]
other_losses = [1.464914]
"""

import torch
from torch import nn

torch.manual_seed(13)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


template, target = torch.randn(12, 3), torch.randn(15, 3)
deform = mlp(3, 3)
opt = torch.optim.SGD(deform.parameters(), lr=0.05, momentum=0.9)


def chamfer(a, b):
    distance = torch.cdist(a, b)
    return distance.min(0).values.mean() + distance.min(1).values.mean()


vertices = template.clone()
for i in range(8):
    vertices = vertices + 0.1 * deform(vertices)  #: broken blame
    #+ vertices = template + 0.1 * deform(template)
    loss = chamfer(vertices, target)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
