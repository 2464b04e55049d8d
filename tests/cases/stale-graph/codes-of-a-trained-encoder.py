"""A library fits a second model to the codes of an encoder whose training is over. They still have their graph.

Repair: Detach the codes.

error = "Trying to backward through the graph a second time"
names = ["codes"]
remedy = "DetachConstant"
never_says = ["again for each pass"]
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import lib

torch.manual_seed(0)
data = torch.randn(32, 6)
encoder, decoder = nn.Linear(6, 3), nn.Linear(3, 6)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 0.01)
for _ in range(3):
#| for _ in range(70):
    optimizer.zero_grad()
    F.mse_loss(decoder(encoder(data)), data).backward()
    optimizer.step()

codes = encoder(data)  #: broken blame
#+ codes = encoder(data).detach()
loss = lib.fit(nn.Linear(3, 1), codes, data[:, :1])  #: blame
print(f"final {loss:.6f}")


#== kit/lib.py
import torch


def fit(model, inputs, targets):
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for batch, wanted in zip(inputs.split(8), targets.split(8)):
        optimizer.zero_grad()
        loss = (model(batch) - wanted).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
