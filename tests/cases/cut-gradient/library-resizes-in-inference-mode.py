"""A library builds a larger head in inference mode, so its weights can't be trained.

Repair: Build the head outside it.

error = "Inference tensors cannot be saved for backward"
advises = ["use `torch.no_grad\\(\\)` in its place"]
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import lib

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
lib.add_class(model)  #: broken blame
#+ model[2] = nn.Linear(8, 3)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(10):
    x = torch.randn(16, 4)
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))  #: light
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== kit/lib.py
import torch
from torch import nn


@torch.inference_mode()  #: shows
def add_class(model):
    model[2] = nn.Linear(8, model[2].out_features + 1)


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
