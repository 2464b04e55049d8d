"""The conversion takes the square root of a zero angle. The branch is masked out, but its gradient is NaN.

Advice: Start away from exactly zero, or have the library add an epsilon under the root.

report = "https://github.com/kornia/kornia/issues/2924"
pins = ["kornia==0.7.2"]
kinds = ["non-finite"]
fault = ["conversions.py:300"]
"""

import torch

from harness import confirm, stand_in

stand_in("kornia_rs")
from kornia.geometry.conversions import axis_angle_to_rotation_matrix

torch.manual_seed(0)
points = torch.randn(20, 3)
pose = torch.zeros(1, 3, requires_grad=True)
optimizer = torch.optim.Adam([pose], lr=0.01)
for _ in range(10):
    rotation = axis_angle_to_rotation_matrix(pose)  #: blame
    loss = (points @ rotation[0].T - points.roll(1, dims=1)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: pose.isnan().all())
