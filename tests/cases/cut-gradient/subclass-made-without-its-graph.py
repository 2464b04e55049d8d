"""`_make_subclass` drops the graph unseen, so the report can only say how to find the cut.

Repair: Keep the plain tensor.

error = "does not require grad"
says = ["no cut was seen"]
never_says = ["is a constant"]
"""

import torch
from torch import nn


class Pose(torch.Tensor):
    def moved(self, points):
        with torch._C.DisableTorchFunction():
            values = self.as_subclass(torch.Tensor)
        return points + values


torch.manual_seed(0)
model = nn.Linear(3, 3)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(10):
    points = torch.randn(8, 3)
    pose = torch.Tensor._make_subclass(Pose, model(points))  #: broken blame
    #+ pose = model(points).as_subclass(Pose)
    loss = pose.moved(points).square().mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
