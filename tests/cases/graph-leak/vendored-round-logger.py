r"""The loss is handed to a library's logger with its graph, and the logger adds it to a total when the with block
ends.

Repair: Hand over loss.detach(). The with statement itself cannot be detached.

never_says = ['\(with ']
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from vendor import rounds_v1 as rounds  #: broken
#+ from vendor import rounds_v2 as rounds

torch.manual_seed(22)
model, diary = nn.Linear(3, 1), rounds.Diary()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(20):
    with diary.round():
        tides = torch.randn(8, 3)
        loss = F.mse_loss(model(tides), tides[:, :1])
        diary.note(loss)  #: broken blame
        #+ diary.note(loss.detach())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final {loss.item():.6f}")


#== pyproject.toml
[tool.gradblame]
libraries = ["vendor/*"]


#== vendor/rounds_v1.py -> vendor/rounds_v2.py
import contextlib

import torch


class Diary:
    def __init__(self):
        self.total, self.latest = 0.0, None

    def note(self, value):
        self.latest = value  #: blame

    @contextlib.contextmanager
    def round(self):
        yield
        self.total = self.total + self.latest  #: blame
