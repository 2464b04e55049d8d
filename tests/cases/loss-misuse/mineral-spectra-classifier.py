"""The network ends in a softmax and CrossEntropyLoss applies another. The loss cannot fall below about 2.1, and
confidently wrong samples get almost no gradient.

Repair: Take the softmax out of the network.

names = ["model", "scores", "criterion", "Softmax"]
"""

from collections import OrderedDict

import torch
import torch.nn as nn

MINERALS, BANDS = 20, 16


def make_model():
    layers = OrderedDict()
    layers["hidden"] = nn.Linear(BANDS, 32)
    layers["act"] = nn.ReLU()
    layers["classes"] = nn.Linear(32, MINERALS)
    layers["output"] = nn.Softmax(dim=1)  #: broken blame
    return nn.Sequential(layers)


def run_epoch(model, criterion, optimizer, spectra, minerals):
    total = 0.0
    for picked in torch.randperm(len(spectra)).split(50):
        scores = model(spectra[picked])  #: blame
        loss = criterion(scores, minerals[picked])  #: blame
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(picked)
    return total / len(spectra)


torch.manual_seed(14)
minerals = torch.multinomial(1 / torch.arange(1.0, MINERALS + 1), 400, replacement=True)
spectra = torch.randn(MINERALS, BANDS)[minerals] + 0.5 * torch.randn(400, BANDS)
model = make_model()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(8):
    loss = run_epoch(model, nn.CrossEntropyLoss(), optimizer, spectra, minerals)
with torch.no_grad():
    print(f"accuracy {(model(spectra).argmax(1) == minerals).float().mean().item():.3f}")
print(f"final {loss:.6f}")
