"""To avoid a division by zero, SO(3)'s `regularize` adds a mask in place to the rotation angles, which the norm's
backward needs. Three more writes on the geodesic loss's path fail in turn once that one is repaired.

Advice: In the library's special_orthogonal.py, change `a += b` to `a = a + b` at lines 603, 659 and 673, and take the
diagonal of `vector_outer.clone()` at line 774, since `set_diag` then writes to `vector_outer`.

report = "https://github.com/geomstats/geomstats/issues/904"
pins = ["geomstats==2.2.1", "scipy==1.16.3", "numpy==1.26.4"]
kinds = ["inplace-write"]
error = "modified by an inplace operation"
fault = ["special_orthogonal.py:603", "special_orthogonal.py:659", "special_orthogonal.py:673"]
"""

import os

import torch
from torch import nn

from harness import stand_in

os.environ["GEOMSTATS_BACKEND"] = "pytorch"
stand_in("autograd", "joblib")
from geomstats.geometry import lie_group
from geomstats.geometry.special_euclidean import SpecialEuclidean

torch.manual_seed(0)
group = SpecialEuclidean(n=3, point_type="vector")
regressor = nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 6))
optimizer = torch.optim.Adam(regressor.parameters())
for _ in range(10):
    features = torch.randn(4, 10)
    poses = 0.3 * features[:, :6]
    loss = lie_group.loss(regressor(features), poses, group, group.left_canonical_metric).mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
