"""Uninitialised inputs go through the convolutions and the lazy layer only to find shapes. The outputs are thrown
away, and no layer keeps statistics.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(14)


class Classifier(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.convs = nn.Sequential(nn.Conv2d(shape[0], 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
        width = self.convs(torch.empty(1, *shape)).shape[1]
        self.dense = nn.Sequential(nn.Linear(width, 8), nn.ReLU(), nn.LazyLinear(2))

    def forward(self, images):
        return self.dense(self.convs(images))


model = Classifier((1, 8, 8))
assert model(torch.Tensor(2, 1, 8, 8)).shape == (2, 2)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for images in torch.randn(8, 10, 1, 8, 8):
    loss = F.cross_entropy(model(images), (images.mean((1, 2, 3)) > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
