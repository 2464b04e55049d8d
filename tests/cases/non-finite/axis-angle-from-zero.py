"""The rotation vector starts at zero, and its length is taken with sqrt, whose derivative there is infinite.

Repair: Put the epsilon under the root.

names = ["angle", "axis", "rotvec"]
"""

import torch
import torch.nn.functional as F

torch.manual_seed(14)


def rotate(points, rotvec):
    angle = rotvec.pow(2).sum().sqrt() + 1e-8  #: broken blame
    #+ angle = (rotvec.pow(2).sum() + 1e-8).sqrt()
    axis = (rotvec / angle).expand_as(points)
    along = axis * (axis * points).sum(1, keepdim=True)
    return along + (points - along) * angle.cos() + torch.linalg.cross(axis, points) * angle.sin()


cloud = torch.randn(15, 3)
observed = rotate(cloud, torch.tensor([0.2, -0.4, 0.1]))
rotvec = torch.zeros(3, requires_grad=True)
opt = torch.optim.Adam([rotvec], lr=0.05)
for _ in range(15):
    loss = F.mse_loss(rotate(cloud, rotvec), observed)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
