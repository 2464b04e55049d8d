"""A library's score is given a threshold, as for a metric, and then used as the loss.

Repair: Leave the threshold out.

error = "does not require grad"
advises = ['`threshold=0.5`']
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import scores

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    batch = torch.randn(16, 4)
    loss = 1 - scores.overlap(model(batch), (batch[:, :1] > 0).float(), threshold=0.5)  #: broken blame
    #+ loss = 1 - scores.overlap(model(batch), (batch[:, :1] > 0).float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== kit/scores.py
def overlap(predicted, wanted, threshold=None):
    if threshold is not None:
        predicted = (predicted > threshold).float()
    return 2 * (predicted * wanted).sum() / (predicted.sum() + wanted.sum())


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
