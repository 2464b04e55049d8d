"""The SSIM loss calls the SSIM metric, which detaches its inputs. Beside an L1 term, it adds no gradient.

Advice: The library must compute the loss without the metric's `__call__`. From outside, upgrade or use another
SSIM loss.

report = "https://github.com/Project-MONAI/MONAI/issues/5668"
pins = ["monai-weekly==1.1.dev2249"]
kinds = ["cut-gradient"]
fault = ["metric.py:71"]
"""

import torch
from monai.losses.ssim_loss import SSIMLoss
from torch import nn

from harness import confirm

torch.manual_seed(0)
denoiser = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 3, padding=1))
ssim = SSIMLoss(spatial_dims=2)
optimizer = torch.optim.Adam(denoiser.parameters())
for _ in range(30):
    clean = torch.rand(2, 1, 12, 12)
    restored = denoiser(clean + 0.1 * torch.randn_like(clean))
    structure = ssim(restored, clean, torch.ones(1))  #: blame
    loss = nn.functional.l1_loss(restored, clean) + structure
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: not structure.requires_grad)
