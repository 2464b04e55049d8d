"""Three attacks, which differentiate a model for its input.

pins = ["torchattacks==3.5.1", "scipy==1.16.3"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("torchvision")
import torchattacks

torch.manual_seed(0)
net, images = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5)), torch.rand(4, 3, 8, 8)
for attack in torchattacks.CW(net, steps=30), torchattacks.PGD(net), torchattacks.DeepFool(net, steps=3):
    attack(images, net(images).argmax(1))
