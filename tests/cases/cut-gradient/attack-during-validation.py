"""The validation attacks its batches, which takes a backward pass, inside its `no_grad`.

Repair: Record gradients during the attack alone.

error = "does not require grad"
remedy = "EnableGrad"
advises = ['enable_grad']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
points = torch.randn(32, 6)
labels = (points[:, 0] > 0).long()


def attacked(batch, targets):
    batch = batch.clone().requires_grad_()
    (slope,) = torch.autograd.grad(F.cross_entropy(model(batch), targets), batch)
    return batch.detach() + 0.1 * slope.sign()


for epoch in range(4):
    optimizer.zero_grad()
    F.cross_entropy(model(points), labels).backward()
    optimizer.step()
    with torch.no_grad():  #: blame
        hard = attacked(points, labels)  #: broken
        #+ with torch.enable_grad():
        #+     hard = attacked(points, labels)
        score = F.cross_entropy(model(hard), labels)
print(f"final {score.item():.6f}")
