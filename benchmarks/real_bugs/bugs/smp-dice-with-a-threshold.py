"""The Dice score is given a threshold, as for a metric, and the comparison with it has no gradient.

Advice: Remove `threshold=0.5` from the `f_score` call that makes the loss. Setting `requires_grad` on the result only
hides the error.

report = "https://github.com/qubvel-org/segmentation_models.pytorch/pull/611"
pins = ["segmentation-models-pytorch==0.5.0"]
kinds = ["cut-gradient"]
error = "does not require grad"
fault = ["utils/functional.py:22"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("timm", "torchvision", "segmentation_models_pytorch.encoders")
from segmentation_models_pytorch.utils.functional import f_score

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1), nn.Sigmoid())
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    images = torch.randn(4, 3, 8, 8)
    masks = (images[:, :1] > 0).float()
    loss = 1 - f_score(model(images), masks, threshold=0.5)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
