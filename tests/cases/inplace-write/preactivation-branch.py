"""The projection shortcut saves its input, and the main branch begins with nn.ReLU(inplace=True), which overwrites
that same tensor.

Repair: Use nn.ReLU().

error = "modified by an inplace operation"
names = ["x", "self.activation", "features"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(32)


class Downsample(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.shortcut = nn.Conv2d(before, after, 1, stride=2)
        self.activation = nn.ReLU(inplace=True)  #: broken blame
        #+ self.activation = nn.ReLU()
        self.conv = nn.Conv2d(before, after, 3, stride=2, padding=1)

    def forward(self, x):
        skipped = self.shortcut(x)
        x = self.activation(x)  #: blame
        return self.conv(x) + skipped


stem, block = nn.Conv2d(1, 4, 3, padding=1), Downsample(4, 2)
optimizer = torch.optim.SGD([*stem.parameters(), *block.parameters()], lr=0.05)
for images in torch.randn(5, 4, 1, 8, 8):
    features = stem(images)
    loss = F.l1_loss(block(features).mean(1, keepdim=True), F.avg_pool2d(images, 2))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
