"""The running transmittance is multiplied in place after the colour product saved it.

Repair: Multiply out of place.

error = "modified by an inplace operation"
names = ["light"]
"""

import torch
from renderer_broken import composite  #: broken
#+ from renderer_fixed import composite
from torch import nn

torch.manual_seed(19)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


field = mlp(3, 4)
opt = torch.optim.Adam(field.parameters(), lr=0.01)
for points in torch.randn(5, 6, 8, 3):
    raw = field(points)
    loss = (composite(raw[..., :3].sigmoid(), raw[..., 3:].sigmoid()) - 0.5).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")


#== renderer_broken.py -> renderer_fixed.py
import torch


def composite(colours, alphas):
    pixel, light = torch.zeros_like(colours[0]), torch.ones_like(alphas[0])
    for colour, alpha in zip(colours, alphas):
        pixel += light * alpha * colour
        light *= 1 - alpha  #: broken blame
        #+ light = light * (1 - alpha)
    return pixel
