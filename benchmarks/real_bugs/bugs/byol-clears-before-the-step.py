"""The trainer calls zero_grad between the backward pass and the step, so nothing is learned.

Advice: The library must clear the gradients after the step; from outside, use a later release.

report = "https://github.com/lucidrains/byol-pytorch/issues/93"
pins = ["byol-pytorch==0.8.0", "beartype==0.22.2"]
kinds = ["stale-grad"]
fault = ["trainer.py:116"]
"""

import torch
from torch import nn

from harness import confirm, stand_in

stand_in("torchvision")
from byol_pytorch import BYOLTrainer, byol_pytorch

# The default augmentations are built even where others are given.
for name in "RandomGrayscale RandomHorizontalFlip RandomResizedCrop Normalize".split():
    setattr(byol_pytorch.T, name, nn.Identity)

torch.manual_seed(0)
net = nn.Sequential(nn.Flatten(), nn.Linear(48, 8), nn.Linear(8, 2))
start = net[1].weight.detach().clone()
trainer = BYOLTrainer(
    net,
    image_size=4,
    hidden_layer="1",
    learning_rate=0.01,
    dataset=torch.utils.data.Subset(torch.rand(64, 3, 4, 4), range(64)),
    num_train_steps=12,
    byol_kwargs={"augment_fn": nn.Dropout(0.2), "projection_size": 4, "projection_hidden_size": 8},
)
trainer()  #: blame
confirm(lambda: torch.equal(start, net[1].weight))
