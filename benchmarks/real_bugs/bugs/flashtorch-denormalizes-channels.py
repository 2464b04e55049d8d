"""denormalize() loops over the channels of an image that requires grad and rescales each in place. The loop unbinds the
image, and such views may not be written to.

Advice: In utils/__init__.py line 116, detach before the clone, since the result is only plotted; or rescale out of
place. From outside, call calculate_gradients() and plot denormalize(image.detach()) yourself.

report = "https://github.com/MisaOgura/flashtorch/issues/45"
pins = ["flashtorch==0.1.3"]
kinds = ["inplace-write"]
error = "is a view and is being modified inplace"
fault = ["utils/__init__.py:119"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("torchvision", "matplotlib", "importlib_resources")
from flashtorch.saliency import Backprop

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3))
optimizer = torch.optim.Adam(model.parameters())
images, labels = torch.randn(16, 3, 8, 8), torch.randint(3, (16,))
for _ in range(10):
    loss = nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# The library's own apply_transforms() also returns an image that requires grad.
image = images[:1].clone().requires_grad_()
Backprop(model).visualize(image, target_class=None)  #: blame
