"""Pruning gives the shrunken layers new parameters, and the optimizer still holds the old ones.

Advice: Build a new optimizer after each pruner.step().

report = "https://github.com/VainF/Torch-Pruning/issues/379"
pins = ["torch-pruning==1.3.7"]
kinds = ["lost-update"]
fault = ["function.py:107"]
"""

import torch
import torch_pruning as tp
from torch import nn

from harness import confirm

torch.manual_seed(0)
images = torch.randn(128, 1, 8, 8)
labels = (images.mean((1, 2, 3)) > 0).long()
model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)  #: blame
importance = tp.importance.MagnitudeImportance()
pruner = tp.pruner.MagnitudePruner(model, images[:1], importance, pruning_ratio=0.25, ignored_layers=[model[-1]])
for epoch in range(6):
    model.train()
    for x, y in zip(images.split(16), labels.split(16), strict=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    if epoch == 1:
        pruner.step()  #: blame
        pruned = model[0].weight.detach().clone()
confirm(lambda: len(pruned) < 8 and torch.equal(pruned, model[0].weight) and model[0].weight.grad.any())
