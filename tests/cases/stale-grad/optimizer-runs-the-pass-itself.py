"""A library's optimizer calls backward on the closure's loss, and leaves it to the closure to clear the gradients.

Repair: Clear them in the closure.

severity = "warning"
advises = ['start of the closure']
never_says = ['the fault is inside']
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import descent

torch.manual_seed(0)
model = nn.Linear(4, 1)
optimizer = descent.Repeated(model.parameters(), {"lr": 0.1})
features = torch.randn(16, 4)


def closure():
    #+ optimizer.zero_grad()
    return F.mse_loss(model(features), features[:, :1])


loss = optimizer.step(closure)  #: blame
print(f"final {loss.item():.6f}")


#== kit/descent.py
import torch


class Repeated(torch.optim.Optimizer):
    def step(self, closure):
        for _ in range(4):
            loss = closure()
            loss.backward()
            with torch.no_grad():
                for weight in self.param_groups[0]["params"]:
                    weight -= self.defaults["lr"] * weight.grad
        return loss


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
