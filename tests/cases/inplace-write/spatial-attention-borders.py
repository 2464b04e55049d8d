"""The attention map's border is zeroed by slice assignment directly in the activation's output, which that
activation saved for backward.

Repair: Clone the map before zeroing its border.

error = "modified by an inplace operation"
names = ["weights", "heat"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class KeypointAttention(nn.Module):
    def __init__(self, trim=True):
        super().__init__()
        self.trim = trim
        self.score = nn.Conv2d(1, 1, 3, padding=1)

    def forward(self, features):
        heat = self.score(features.mean(1, keepdim=True))
        heat *= 2.0
        weights = torch.sigmoid(heat)
        if self.trim:
            #+ weights = weights.clone()
            weights[:, :, [0, -1], :] = 0  #: blame
            weights[:, :, :, [0, -1]] = 0  #: blame
        return features * (1 + weights)


class Locator(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, 3, padding=1)
        self.attention = KeypointAttention()
        self.head = nn.Linear(4, 3)

    def forward(self, images):
        features = self.attention(F.relu(self.stem(images), inplace=True))
        return self.head(features.mean((2, 3)))


torch.manual_seed(31)
model = Locator()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    images, places = torch.randn(5, 2, 6, 6), torch.randint(3, (5,))
    optimizer.zero_grad()
    loss = F.cross_entropy(model(images), places)
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
