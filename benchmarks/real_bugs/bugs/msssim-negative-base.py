"""MS-SSIM raises each scale's similarity to a fractional power, and that of anti-correlated images is negative.

Advice: The library must clamp the similarities at zero; from outside, use a later release or another loss.

report = "https://github.com/VainF/pytorch-msssim/issues/7"
pins = ["pytorch-msssim==0.1.2"]
kinds = ["non-finite"]
fault = ["ssim.py:214"]
"""

import torch
from pytorch_msssim import ms_ssim

from harness import confirm

torch.manual_seed(0)
net = torch.nn.Conv2d(1, 1, 1)
torch.nn.init.constant_(net.weight, -1.0)
optimizer = torch.optim.Adam(net.parameters())
for _ in range(6):
    image = torch.rand(1, 1, 176, 176)
    loss = 1 - ms_ssim(net(image), image, data_range=1)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: net.weight.isnan().all())
