"""One label tensor is refilled for the fake batch before the real batch's loss, which saved it, has been
back-propagated.

Repair: Use a new tensor for the fake labels.

error = "modified by an inplace operation"
names = ["label"]
"""

import torch
from torch import nn

torch.manual_seed(39)
detector = nn.Sequential(nn.Linear(4, 12), nn.LeakyReLU(0.2, inplace=True), nn.Linear(12, 1), nn.Sigmoid())
optimizer = torch.optim.Adam(detector.parameters(), lr=2e-3, betas=(0.5, 0.999))
criterion = nn.BCELoss()

for step in range(8):
    real, fake = torch.randn(16, 4) + 1, torch.rand(16, 4)
    detector.zero_grad()
    label = torch.full((16,), 1.0)
    real_error = criterion(detector(real).view(-1), label)
    label.fill_(0.0)  #: broken blame
    #+ label = torch.zeros(16)
    fake_error = criterion(detector(fake).view(-1), label)
    error = real_error + fake_error
    error.backward()
    optimizer.step()
print(f"final {error.item():.6f}")
