"""The geodesic distance between rotation matrices is an arcsine, whose argument is clamped to exactly 1 by default. Its
slope there is infinite, so one prediction half a turn from its target makes the gradients NaN.

Advice: Pass `clamping=1 - 1e-6` to rotmat_geodesic_distance, or use the distance between unit quaternions.

report = "https://github.com/naver/roma/issues/9"
pins = ["roma==1.4.0"]
kinds = ["non-finite"]
fault = ["utils.py:128"]
"""

import roma
import torch
from torch import nn

from harness import confirm

torch.manual_seed(0)
regressor = nn.Sequential(nn.Linear(9, 16), nn.Tanh(), nn.Linear(16, 3))
optimizer = torch.optim.Adam(regressor.parameters())
for _ in range(100):
    targets = roma.random_rotmat(256)
    views = targets.flatten(1) + 0.1 * torch.randn(256, 9)
    rotations = roma.rotvec_to_rotmat(regressor(views))
    loss = roma.rotmat_geodesic_distance(rotations, targets).mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: any(weight.isnan().any() for weight in regressor.parameters()))
