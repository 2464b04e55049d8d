"""The stem is frozen with requires_grad=False for the whole run, and the rest of the backbone runs under no_grad
during a warm-up. All of them are in the optimizer with grad None meanwhile, as intended; the upper backbone starts
learning at step 12.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
WARMUP_EPOCHS = 3


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(10, 24), nn.ReLU(inplace=True))
        self.backbone = nn.Sequential(nn.Linear(24, 24), nn.ReLU(inplace=True))
        self.head = nn.Linear(24, 3)
        self.stem.requires_grad_(False)

    def forward(self, x, probe_only):
        if probe_only:
            with torch.no_grad():
                features = self.backbone(self.stem(x))
        else:
            features = self.backbone(self.stem(x))
        return self.head(features)


inputs = torch.randn(128, 10)
labels = (inputs @ torch.randn(10, 3)).argmax(dim=1)
model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for epoch in range(6):
    for x, y in zip(inputs.split(32), labels.split(32)):
        loss = F.cross_entropy(model(x, probe_only=epoch < WARMUP_EPOCHS), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"final {loss.item():.6f}")
