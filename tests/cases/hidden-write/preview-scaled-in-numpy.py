"""A preview helper scales a NumPy view of the sigmoid's output in place, before backward. The sigmoid's derivative
is then computed from values up to 255.

Repair: Scale into a new array.

names = ["pixels", "image"]
"""

import numpy as np
import torch
from torch import nn

torch.manual_seed(8)
decoder = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 16), nn.Sigmoid())
optimizer = torch.optim.Adam(decoder.parameters(), lr=1e-2)
codes, pictures = torch.randn(8, 3), torch.rand(8, 16)


def to_bytes(image):
    pixels = image.detach().numpy()
    pixels *= 255  #: broken blame
    #+ pixels = pixels * 255
    return pixels.astype(np.uint8).tobytes()


previews = []
for step in range(12):
    image = decoder(codes)
    loss = (image - pictures).square().mean()
    if step % 3 == 2:
        previews.append(to_bytes(image))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
