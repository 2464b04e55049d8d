"""The cube root is computed for every pixel and torch.where discards it for the dark ones. For a negative luminance
the discarded value is NaN; the loss stays finite, but backward multiplies a zero by that branch's NaN derivative.

Repair: Clamp the input of the power to the threshold before taking it.

names = ["curved", "luminance"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from colour_broken import lightness  #: broken
#+ from colour_fixed import lightness

torch.manual_seed(0)


class Dehazer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(6, 3, 1))
        self.body[-1].weight.data.zero_()
        self.body[-1].bias.data.zero_()

    def forward(self, image):
        return image + self.body(image)


def make_batch(size):
    clean = F.interpolate(torch.rand(size, 1, 3, 3) ** 2, size=6, mode="bilinear") * torch.rand(size, 3, 1, 1)
    return 0.6 * clean + 0.15, clean


model = Dehazer()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(60):
    hazy, clean = make_batch(8)
    output = model(hazy)
    loss = F.l1_loss(output, clean) + F.mse_loss(lightness(output), lightness(clean))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")


#== colour_broken.py -> colour_fixed.py
import torch

THRESHOLD = 0.008856
LUMA = torch.tensor([0.2126, 0.7152, 0.0722]).view(1, 3, 1, 1)


def lightness(rgb):
    luminance = (rgb * LUMA).sum(dim=1)
    curved = luminance.pow(1.0 / 3.0)  #: broken blame
    #+ curved = luminance.clamp(min=THRESHOLD).pow(1.0 / 3.0)
    straight = 7.787 * luminance + 4.0 / 29.0
    return 1.16 * torch.where(luminance > THRESHOLD, curved, straight) - 0.16  #: blame
