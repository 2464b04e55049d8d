"""GMSD takes the square root of a sum of squared edges, which is zero in a flat image.

Advice: Start from an image that isn't flat, or have the library add an epsilon under the root.

report = "https://github.com/photosynthesis-team/piq/issues/308"
pins = ["piq==0.6.0"]
kinds = ["non-finite"]
fault = ["base.py:58"]
"""

import torch

from harness import confirm, stand_in

stand_in("torchvision")
from piq.gmsd import GMSDLoss

torch.manual_seed(0)
target, canvas = torch.rand(1, 3, 32, 32), torch.zeros(1, 3, 32, 32, requires_grad=True)
criterion, optimizer = GMSDLoss(), torch.optim.SGD([canvas], lr=0.1)
for _ in range(10):
    loss = criterion(target, canvas.nan_to_num().clamp(0, 1))  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: canvas.isnan().any())
