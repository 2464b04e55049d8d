"""A library's epoch runner never clears the gradients between its batches.

Repair: Use the release that clears them. Calling zero_grad() after the user's line clears them only once per epoch.

never_says = ["the update on line 11"]
"""

import torch
import torch.nn as nn

from vendor import loops_v1 as loops  #: broken
#+ from vendor import loops_v2 as loops

torch.manual_seed(23)
model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [(x, x.sum(1, keepdim=True)) for x in torch.randn(6, 8, 3)]
for epoch in range(3):
    loss = loops.one_epoch(model, optimizer, batches)  #: blame
print(f"final {loss.item():.6f}")


#== pyproject.toml
[tool.gradblame]
libraries = ["vendor/*"]


#== vendor/loops_v1.py -> vendor/loops_v2.py
import torch
import torch.nn.functional as F


def one_epoch(model, optimizer, batches):
    for x, y in batches:
        loss = F.mse_loss(model(x), y)
        #+ optimizer.zero_grad()
        loss.backward()  #: blame shows
        optimizer.step()  #: blame shows
    return loss.detach()
