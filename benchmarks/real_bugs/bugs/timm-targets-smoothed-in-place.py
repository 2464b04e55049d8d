"""The asymmetric loss multiplies by its one-hot targets, which saves them, and then smooths the same tensor in place.

Advice: Have the library smooth out of place at asymmetric_loss.py:88. From outside, pass eps=0, which gives up the
label smoothing.

report = "https://github.com/huggingface/pytorch-image-models/pull/1500"
pins = ["timm==0.6.13"]
kinds = ["inplace-write"]
error = "modified by an inplace operation"
fault = ["asymmetric_loss.py:88"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("torchvision", "huggingface_hub")
from timm.loss import AsymmetricLossSingleLabel

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5))
criterion = AsymmetricLossSingleLabel()  #: blame
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    images, labels = torch.randn(8, 3, 8, 8), torch.randint(5, (8,))
    loss = criterion(model(images), labels)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
