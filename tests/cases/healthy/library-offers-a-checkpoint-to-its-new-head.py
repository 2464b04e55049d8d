"""A library adds a value head to a model, and offers it the model's checkpoint, in case that has a head too."""

import torch
from torch import nn

from kit import lib

torch.manual_seed(0)
model = lib.with_value_head(nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 8)))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(12):
    x = torch.randn(8, 4)
    loss = (model(x) - x[:, :1]).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")


#== kit/lib.py
from torch import nn


def with_value_head(base):
    head = nn.Linear(8, 1)
    head.load_state_dict(base.state_dict(), strict=False)
    return nn.Sequential(base, head)


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
