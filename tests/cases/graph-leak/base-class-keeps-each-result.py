"""A library runs the whole loop, and its base class, in another file than the model, keeps each step's result.

Repair: Switch the history off. The user's line has nothing to detach, and none runs after each step.

severity = "warning"
advises = ["the fault is inside", "to patch it"]
never_says = ["after each step", "help: keep `.detach"]
"""

import torch

from kit.rain import Rain

torch.manual_seed(0)
model = Rain()
last = model.fit(torch.randn(40, 8, 4), keep=True)  #: broken blame
#+ last = model.fit(torch.randn(40, 8, 4), keep=False)
print(f"final {last:.6f}")


#== kit/base.py
import torch


class Base(torch.nn.Module):
    def fit(self, batches, keep):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.02)
        self.results = []
        for batch in batches:
            optimizer.zero_grad()
            result = self.assess(batch)
            if keep:
                self.results.append(result)  #: shows
            result["loss"].backward()
            optimizer.step()
        return result["loss"].item()


#== kit/rain.py
from torch import nn

from kit.base import Base


class Rain(Base):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 1)

    def assess(self, batch):
        return {"loss": (self.body(batch) - 1).square().mean()}


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
