"""Image registration over a pyramid.

pins = ["kornia==0.7.2"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("kornia_rs")
from kornia.geometry import ImageRegistrator

torch.manual_seed(0)
image = nn.functional.interpolate(torch.rand(1, 1, 4, 4), size=32, mode="bilinear")
ImageRegistrator("similarity", pyramid_levels=2, num_iterations=15).register(image, image.roll(2, dims=3))
