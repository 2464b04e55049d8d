"""The gamma transform raises to a power in place, then rescales the result that the exponent's gradient needs.

Advice: The library must multiply out of place after the power; cloning the caller's image doesn't help.

report = "https://github.com/balbasty/cornucopia/pull/27"
pins = ["cornucopia==0.3.0", "torch-interpol==0.2.6", "torch-distmap==0.2.0"]
kinds = ["inplace-write"]
error = "modified by an inplace operation"
fault = ["intensity.py:688", "intensity.py:689"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("nibabel", "scipy")
from cornucopia import GammaTransform

torch.manual_seed(0)
gamma = nn.Parameter(torch.tensor(1.2))
optimizer = torch.optim.Adam([gamma], lr=0.05)
for _ in range(10):
    scan = 0.1 + 0.8 * torch.rand(1, 8, 8)
    corrected = GammaTransform(gamma, vmin=0.0, vmax=1.0)(scan)  #: blame
    loss = nn.functional.mse_loss(corrected, scan.square())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
