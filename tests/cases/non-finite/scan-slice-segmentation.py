"""One slice is blank, so the dataset's min-max scaling divides zero by zero in numpy and the batch that holds it
enters the model as NaN.

Repair: Guard the denominator of the scaling.

names = ["image", "images"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader

from scans_broken import SliceDataset  #: broken
#+ from scans_fixed import SliceDataset

torch.manual_seed(0)


def soft_dice(logits, masks):
    probabilities = logits.sigmoid()
    return 1 - (2 * (probabilities * masks).sum() + 1) / (probabilities.sum() + masks.sum() + 1)


def train_epoch(model, optimizer, loader):
    for images, masks in loader:
        logits = model(images)
        loss = F.binary_cross_entropy_with_logits(logits, masks) + soft_dice(logits, masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


loader = DataLoader(SliceDataset(depth=80), batch_size=4)
model = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.Conv2d(6, 1, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for epoch in range(2):
    last = train_epoch(model, optimizer, loader)

print(f"final {last:.6f}")


#== scans_broken.py -> scans_fixed.py
import numpy as np
import torch
from torch.utils.data import Dataset


def read_volume(depth):
    rng = np.random.default_rng(0)
    volume = rng.uniform(0, 900, size=(depth, 8, 8)).astype(np.float32)
    volume[57] = 0
    return volume, (volume > 600).astype(np.float32)


class SliceDataset(Dataset):
    def __init__(self, depth):
        self.volume, self.masks = read_volume(depth)

    def __len__(self):
        return len(self.volume)

    def __getitem__(self, index):
        image = self.volume[index]
        image = (image - image.min()) / (image.max() - image.min())  #: broken blame
        #+ image = (image - image.min()) / (image.max() - image.min() + 1e-6)
        return torch.from_numpy(image)[None], torch.from_numpy(self.masks[index])[None]  #: blame
