"""A tensor subclass is made with `_make_subclass`, which drops the graph where no watch can see it.

Repair: Use `as_subclass`.

error = "does not require grad"
advises = ['tensor subclasses']
never_says = ['no weight was seen to go into it']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Pose(torch.Tensor):
    pass


model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(4):
    batch = torch.randn(16, 4)
    pose = torch.Tensor._make_subclass(Pose, model(batch))  #: broken
    #+ pose = model(batch).as_subclass(Pose)
    turned = pose.tanh().as_subclass(torch.Tensor)
    loss = F.mse_loss(turned, batch[:, :2])  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
