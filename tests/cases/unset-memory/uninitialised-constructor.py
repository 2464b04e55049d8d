"""torch.FloatTensor(shape) gives uninitialised memory (NaN in deterministic mode). Anomaly mode raises at the loss,
which is innocent.

Repair: Use torch.randn.

error = "returned nan values"
names = ["jitter"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
torch.autograd.set_detect_anomaly(True)


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.pool = nn.MaxPool2d(2)
        self.head = nn.Linear(4 * 4 * 4, 1)

    def forward(self, image):
        maps = self.pool(self.conv(image))
        if self.training:
            jitter = torch.FloatTensor(maps.shape).to(maps.device)  #: broken blame
            #+ jitter = torch.randn(maps.shape).to(maps.device)
            maps = maps + 0.1 * jitter
        return self.head(F.relu(maps.flatten(1)))


def make_batch(size):
    images = torch.empty(size, 3, 8, 8).uniform_(0, 1)
    return images, images.mean(dim=(1, 2, 3))


scorer = Scorer()
optimizer = torch.optim.Adam(scorer.parameters(), lr=1e-2)

for step in range(6):
    images, brightness = make_batch(4)
    loss = F.mse_loss(scorer(images).squeeze(1), brightness)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
