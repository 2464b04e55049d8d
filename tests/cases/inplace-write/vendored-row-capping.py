"""A library loops over the rows of its own intermediate and writes to them. The user's input `votes` is no view and
is never written.

Repair: Use the release that clamps out of place. Cloning `votes` changes nothing.

error = "is a view and is being modified inplace"
names = ["row", "shares"]
never_says = ["the write on line 11"]
"""

import torch
import torch.nn as nn

from vendor import apportion_v1 as apportion  #: broken
#+ from vendor import apportion_v2 as apportion

torch.manual_seed(20)
model = nn.Linear(4, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    votes = torch.randn(5, 4)
    loss = apportion.capped(model(votes)).pow(2).sum()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== pyproject.toml
[tool.gradblame]
libraries = ["vendor/*"]


#== vendor/apportion_v1.py -> vendor/apportion_v2.py
import torch


def capped(scores):
    shares = 2 * scores.softmax(1)
    for row in shares:  #: broken blame
        row[row > 0.9] = 0.9  #: broken blame shows
    #+ shares = shares.clamp(max=0.9)
    return shares
