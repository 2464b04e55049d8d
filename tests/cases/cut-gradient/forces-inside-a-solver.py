"""A library's solver calls the user's function under `no_grad`, and that function differentiates an energy.

Repair: Switch recording on for the function.

error = "does not require grad"
remedy = "EnableGrad"
advises = ['`force` is called with recording off']
never_says = ['differentiable form']
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import solver

torch.manual_seed(0)
energy = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 1, bias=False))
optimizer = torch.optim.SGD(energy.parameters(), lr=0.05)


#+ @torch.enable_grad()
def force(position):
    position = position.detach().requires_grad_()
    total = energy(position).sum()
    return -torch.autograd.grad(total, position)[0]


for step in range(4):
    seen = torch.randn(16, 2)
    dreamt = solver.follow(force, torch.randn(16, 2))  #: blame
    loss = energy(seen).mean() - energy(dreamt).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== kit/solver.py
import torch


def follow(field, start):
    with torch.no_grad():
        for _ in range(3):
            start = start + 0.1 * field(start)
    return start


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
