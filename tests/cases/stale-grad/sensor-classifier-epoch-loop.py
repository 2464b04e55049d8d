"""Gradients are cleared once per epoch while the optimizer steps once per batch, so each update also applies the
gradients of all earlier batches of that epoch.

Repair: Move zero_grad into the batch loop.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


def train_epoch(model, optimizer, loader):
    model.train()
    optimizer.zero_grad()  #: broken blame
    for readings, labels in loader:
        #+ optimizer.zero_grad()
        loss = F.cross_entropy(model(readings), labels)
        loss.backward()
        optimizer.step()  #: blame
    return loss.item()


@torch.no_grad()
def accuracy(model, readings, labels):
    model.eval()
    return (model(readings).argmax(dim=1) == labels).float().mean().item()


readings = torch.randn(160, 9)
labels = (readings @ torch.randn(9, 3)).argmax(dim=1)
loader = DataLoader(TensorDataset(readings[:128], labels[:128]), batch_size=16, shuffle=True)
model = nn.Sequential(nn.Linear(9, 24), nn.BatchNorm1d(24), nn.ReLU(inplace=True), nn.Linear(24, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for epoch in range(3):
    last = train_epoch(model, optimizer, loader)
    print(f"epoch {epoch} accuracy {accuracy(model, readings[128:], labels[128:]):.2f}")

print(f"final {last:.6f}")
