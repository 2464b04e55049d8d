"""A library's loop stores what the user's metric returns, and that has the model's graph.

Repair: Return a number.

advises = ["or `.item\\(\\)` for a number"]
"""

import torch
from torch import nn

from kit import lib


def error(outputs, targets):
    return (outputs - targets).abs().mean()  #: broken blame
    #+ return (outputs - targets).abs().mean().item()


torch.manual_seed(0)
trainer = lib.Trainer(nn.Linear(4, 1), {"error": error})
print(f"final {trainer.fit(torch.randn(300, 8, 4)):.6f}")


#== kit/lib.py
import torch


class Trainer:
    def __init__(self, model, metrics):
        self.model, self.metrics, self.results = model, metrics, {}
        for name in metrics:
            self.results[name] = []

    def fit(self, batches):
        optimizer = torch.optim.SGD(self.model.parameters(), 0.05)
        for batch in batches:
            outputs = self.model(batch)
            loss = (outputs - batch[:, :1]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for name, metric in self.metrics.items():
                self.results[name].append(metric(outputs, batch[:, :1]))  #: shows
        return loss.item()


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
