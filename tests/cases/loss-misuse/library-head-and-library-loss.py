"""A library's head ends in a softmax, and another of its losses takes logits. Each is right by itself.

Repair: Build the head without its activation.

severity = "warning"
advises = ['torch.logit']
never_says = ['the fault is inside']
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import parts

torch.manual_seed(0)
head = parts.Head(4, 3, activated=True)  #: broken
#+ head = parts.Head(4, 3, activated=False)
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
for step in range(5):
    batch = torch.randn(16, 4)
    predicted = head(batch)
    loss = parts.one_against_all(predicted, F.one_hot(batch[:, :3].argmax(1), 3))  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== kit/parts.py
from torch import nn


class Head(nn.Linear):
    def __init__(self, width, classes, activated):
        super().__init__(width, classes)
        self.activated = activated

    def forward(self, features):
        scores = super().forward(features)
        return scores.softmax(1) if self.activated else scores


def one_against_all(logits, labels):
    return nn.functional.binary_cross_entropy_with_logits(logits, labels.float())


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
