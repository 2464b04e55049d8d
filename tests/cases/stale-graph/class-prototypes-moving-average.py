"""Class prototypes, held in a dictionary, are moving averages of features that still have their graphs, so each
batch's loss reaches the batch before it.

Repair: Detach the batch mean before it enters the average.

error = "Trying to backward through the graph a second time"
names = ["self.prototypes", "prototypes", "criterion.prototypes"]
other_losses = [1.146422]
"""

import torch
import torch.nn.functional as F
from prototypes_broken import PrototypeLoss  #: broken
#+ from prototypes_fixed import PrototypeLoss
from torch import nn

torch.manual_seed(49)
encoder = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 4))
classifier = nn.Linear(4, 3)
criterion = PrototypeLoss(momentum=0.9)
optimizer = torch.optim.SGD([*encoder.parameters(), *classifier.parameters()], lr=0.05)
labels = torch.arange(18) % 3

for step in range(8):
    features = encoder(torch.randn(18, 6) + labels[:, None])
    loss = F.cross_entropy(classifier(features), labels) + 0.1 * criterion(features, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== prototypes_broken.py -> prototypes_fixed.py
import torch


class PrototypeLoss:
    def __init__(self, momentum):
        self.momentum = momentum
        self.prototypes = {}

    def __call__(self, features, labels):
        total = 0
        for label in labels.unique().tolist():
            members = features[labels == label]
            mean = members.mean(0)  #: broken
            #+ mean = members.mean(0).detach()
            old = self.prototypes.get(label, torch.zeros_like(mean))
            self.prototypes[label] = self.momentum * old + (1 - self.momentum) * mean  #: blame
            total = total + (members - self.prototypes[label]).square().mean()
        return total
