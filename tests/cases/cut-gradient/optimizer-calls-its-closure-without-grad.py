"""A library's optimizer is under `no_grad` as a whole, its call of the closure too.

Repair: Use PyTorch's optimizer.

error = "does not require grad"
advises = ['torch.optim', 'enable_grad']
never_says = ['differentiable form']
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import descent

torch.manual_seed(0)
model = nn.Linear(4, 1)
optimizer = descent.Plain(model.parameters(), {"lr": 0.1})  #: broken
#+ optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
features = torch.randn(16, 4)
for step in range(4):
    loss = descent.fit(optimizer, lambda: F.mse_loss(model(features), features[:, :1]))  #: blame
print(f"final {loss.item():.6f}")


#== kit/descent.py
import torch


class Plain(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self, closure):
        loss = closure()
        for weight in self.param_groups[0]["params"]:
            weight -= self.defaults["lr"] * weight.grad
        return loss


def fit(optimizer, objective):
    def closure():
        optimizer.zero_grad()
        loss = objective()
        loss.backward()
        return loss

    return optimizer.step(closure)


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
