"""Each joint's transform is written into the tensor whose earlier row the matmul saved.

Repair: Clone the parent's row.

error = "modified by an inplace operation"
names = ["world"]
"""

import torch
from torch import nn

torch.manual_seed(20)
PARENTS = [-1, 0, 1, 1]


def rotation(angle):
    c, s = angle.cos(), angle.sin()
    return torch.stack([c, -s, s, c], -1).view(-1, 2, 2)


def pose(angles):
    local = rotation(angles)
    world = torch.zeros(4, 2, 2)
    world[0] = local[0]
    for joint in range(1, 4):
        world[joint] = world[PARENTS[joint]] @ local[joint]  #: broken blame
        #+ world[joint] = world[PARENTS[joint]].clone() @ local[joint]
    return world[:, :, 0].sum(0)


angles = nn.Parameter(torch.randn(4))
opt = torch.optim.Adam([angles], lr=0.1)
for _ in range(8):
    loss = (pose(angles) - torch.tensor([1.0, 2.0])).square().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
