"""The model ends in a softmax, which suits the Dice loss, but the focal loss takes its probabilities for logits.

Advice: Drop the head's activation and give logits to both losses, with `from_logits=True` for Dice.

report = "https://github.com/qubvel-org/segmentation_models.pytorch/issues/1263"
pins = ["segmentation-models-pytorch==0.5.0"]
kinds = ["loss-misuse"]
fault = ["_functional.py:71"]
"""

import torch
from torch import nn

from harness import confirm, stand_in

stand_in("timm", "torchvision", "segmentation_models_pytorch.encoders")
from segmentation_models_pytorch.base import SegmentationHead
from segmentation_models_pytorch.losses import DiceLoss, FocalLoss

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), SegmentationHead(8, 3, activation="softmax2d"))
dice, focal = DiceLoss("multiclass", from_logits=False), FocalLoss("multiclass")
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(30):
    images = torch.randn(4, 3, 8, 8)
    masks = images.argmax(1)
    predicted = model(images)
    loss = dice(predicted, masks) + focal(predicted, masks)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
# Even a perfect prediction has a large focal loss.
confirm(lambda: focal(nn.functional.one_hot(masks).movedim(-1, 1).float(), masks) > 0.3)
