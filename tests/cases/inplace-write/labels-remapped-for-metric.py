"""A periodic metric overwrites the ignored labels that cross-entropy saved.

Repair: Remap a copy.

error = "modified by an inplace operation"
names = ["labels", 'batch["labels"]', "target"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(22)


def pixel_accuracy(logits, target):
    #+ target = target.clone()
    valid = target != 255
    target[~valid] = 0  #: blame
    return (logits.argmax(1) == target)[valid].float().mean().item()


model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(4, 3, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for it in range(1, 31):
    batch = {"image": torch.randn(2, 1, 5, 5), "labels": torch.randint(3, (2, 5, 5))}
    batch["labels"][:, 0] = 255
    logits = model(batch["image"])
    loss = F.cross_entropy(logits, batch["labels"], ignore_index=255)
    if it % 25 == 0:
        print("accuracy", pixel_accuracy(logits, batch["labels"]))  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
