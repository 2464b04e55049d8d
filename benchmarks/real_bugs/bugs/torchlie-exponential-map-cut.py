"""The exponential map wraps its result with LieTensor's constructor, which drops the graph, so a loss on the pose has
no gradient.

Advice: In the library, assign `LieTensor.from_tensor` instead of `LieTensor` at lie_tensor.py:555. From outside,
replace `lie.SE3.exp(twists)` with `lie.from_tensor(torchlie.functional.SE3.exp(twists), lie.SE3)`.

report = "https://github.com/facebookresearch/theseus/pull/631"
pins = ["torchlie==0.1.0"]
kinds = ["cut-gradient"]
error = "does not require grad"
fault = ["lie_tensor.py:66", "lie_tensor.py:555", "types.py:85"]
"""

import torch
import torchlie as lie
from torch import nn

torch.manual_seed(0)
regressor = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6))
optimizer = torch.optim.Adam(regressor.parameters())
for _ in range(10):
    source = torch.randn(8, 3)
    target = source.roll(1, 1) + 0.5
    twists = regressor(torch.cat([source, target], 1))
    poses = lie.SE3.exp(twists)  #: blame
    loss = (poses.transform(source) - target).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
