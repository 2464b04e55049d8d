"""One batch has no positive anchors, so the box loss is divided by a count of zero.

Repair: Divide by at least one.

names = ["box_loss", "errors"]
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(32)


@dataclass
class Batch:
    features: torch.Tensor
    boxes: torch.Tensor
    positive: torch.Tensor


def load(index):
    features = torch.randn(20, 6)
    positive = (features[:, 0] > 0) & (index != 5)
    return Batch(features, features[:, 1:5] * 0.5, positive.float())


detector = nn.Linear(6, 5)
optimizer = torch.optim.SGD(detector.parameters(), lr=0.1)
for batch in map(load, range(9)):
    score, boxes = detector(batch.features).split([1, 4], dim=1)
    errors = (boxes - batch.boxes).abs().sum(1) * batch.positive
    box_loss = errors.sum() / batch.positive.sum()  #: broken blame
    #+ box_loss = errors.sum() / batch.positive.sum().clamp_min(1)
    loss = F.binary_cross_entropy_with_logits(score[:, 0], batch.positive) + box_loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
