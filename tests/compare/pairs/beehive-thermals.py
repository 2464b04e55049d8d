"""The shape probe draws torch.randn from the global generator between the trunk's and the head's initialisation.

stage = "weights"
names = ["head", "head.weight", "head.bias"]
"""
import numpy as np
import torch
from torch import nn


class Hive(nn.Module):
    def __init__(self, side):
        super().__init__()
        self.trunk = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten())
        #- width = 4 * ((side - 2) // 2) ** 2
        with torch.no_grad():  #+
            width = self.trunk(torch.randn(1, 1, side, side)).shape[1]  #+
        self.head = nn.Linear(width, 2)

    def forward(self, frame):
        return self.head(self.trunk(frame))


def frames(rng, side):
    swarming = rng.integers(0, 2, 14)
    heat = rng.normal(size=(14, 1, side, side)) + swarming[:, None, None, None]
    return torch.tensor(heat, dtype=torch.float32), torch.tensor(swarming)


torch.manual_seed(6)
rng = np.random.default_rng(6)
hive = Hive(10)
opt = torch.optim.SGD(hive.parameters(), lr=0.05)
for day in range(5):
    heat, swarming = frames(rng, 10)
    loss = nn.functional.cross_entropy(hive(heat), swarming)
    opt.zero_grad()
    loss.backward()
    opt.step()
print("final", loss.item())
