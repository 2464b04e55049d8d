"""The classifier is replaced after the optimizer was built. The optimizer holds the old layer, which gets no
gradient, and the new layer is never updated.

Repair: Replace the layer before building the optimizer.

names = ["model.fc", "fc"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(34)


class Pretrained(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.fc = nn.Linear(6, 100)

    def forward(self, images):
        return self.fc(self.features(images))


model = Pretrained()
#+ model.fc = nn.Linear(model.fc.in_features, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
model.fc = nn.Linear(model.fc.in_features, 2)  #: broken blame

for step in range(12):
    labels = torch.randint(0, 2, (8,))
    images = torch.randn(8, 3, 6, 6) + labels.view(-1, 1, 1, 1)
    model.zero_grad()
    loss = F.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
