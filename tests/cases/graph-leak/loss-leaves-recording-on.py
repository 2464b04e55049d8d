r"""A library's loss switches recording off and then on, whatever it was. The validation's total then keeps its graphs.

Repair: The library must restore the mode.

severity = "warning"
names = ["total"]
says = ['switched on again here']
never_says = ['run this under', 'batch\.detach']
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import losses  #: broken
#+ from kit import patched as losses

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(3):
    for batch in torch.randn(5, 8, 4):
        optimizer.zero_grad()
        losses.weighted(model, batch).backward()
        optimizer.step()
    total = 0
    with torch.no_grad():
        for batch in torch.randn(40, 8, 4):
            total += losses.weighted(model, batch)  #: blame
print(f"final {total.item():.6f}")


#== kit/losses.py -> kit/patched.py
import torch


def weighted(model, batch):
    errors = (model(batch) - batch[:, :1]).square()
    torch.set_grad_enabled(False)  #: broken
    shares = errors.softmax(0)  #: broken
    torch.set_grad_enabled(True)  #: broken shows
    #+ with torch.no_grad():
    #+     shares = errors.softmax(0)
    return (shares * errors).sum()


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
