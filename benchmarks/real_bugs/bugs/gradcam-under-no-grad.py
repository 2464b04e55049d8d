"""Grad-CAM runs a backward pass of its own, and is called inside the validation's `torch.no_grad()`.

Advice: Move the `cam(...)` call out of the `with torch.no_grad()` block, or wrap it in `torch.enable_grad()`.

report = "https://github.com/jacobgil/pytorch-grad-cam/issues/187"
pins = ["grad-cam==1.3.6"]
kinds = ["cut-gradient"]
error = "does not require grad"
"""

import torch
from torch import nn

from harness import stand_in

stand_in("cv2", "ttach", "torchvision")
from pytorch_grad_cam import GradCAM


class Unscaled(GradCAM):
    """Keeps the maps at the layer's size, so that OpenCV isn't needed."""

    def scale_cam_image(self, cam, target_size=None):
        return cam


torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
optimizer = torch.optim.Adam(model.parameters())
images, labels = torch.randn(16, 3, 8, 8), torch.randint(2, (16,))
for _ in range(10):
    loss = nn.functional.cross_entropy(model(images[:12]), labels[:12])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

cam = Unscaled(model=model.eval(), target_layers=[model[1]])
with torch.no_grad():  #: blame
    accuracy = (model(images[12:]).argmax(1) == labels[12:]).float().mean()
    maps = cam(input_tensor=images[12:])  #: blame
