"""Pixels from 0 to 255 saturate the first sigmoid after a few updates.

Repair: Scale the pixels.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
label = torch.randint(4, (512,))
pixels = (128 + 20 * torch.randn(4, 36)[label] + 20 * torch.randn(512, 36)).clamp(0, 255)
#+ pixels = (pixels - 128) / 28
model = nn.Sequential(nn.Linear(36, 16), nn.Sigmoid(), nn.Linear(16, 4))
opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for epoch in range(10):
    for x, y in zip(pixels.split(32), label.split(32)):
        loss = F.cross_entropy(model(x), y)  #: blame
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"final {loss.item():.6f}")
