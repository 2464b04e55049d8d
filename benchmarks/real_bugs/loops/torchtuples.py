"""Model.fit with the library's own AdamW and restarts.

pins = ["torchtuples==0.2.2"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("pandas", "matplotlib")
import torchtuples

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
model = torchtuples.Model(
    nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3)),
    nn.CrossEntropyLoss(),
    torchtuples.optim.AdamWR(0.01, decoupled_weight_decay=0.01),
)
model.fit(features, labels, batch_size=16, epochs=4, val_data=(features, labels), verbose=False)
