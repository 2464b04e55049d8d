"""The accumulator is not reset between the two passes of the sharpness-aware step, so the second pass adds onto the
loss that was already back-propagated.

Repair: Reset the accumulator to zero before the second pass.

error = "Trying to backward through the graph a second time"
names = ["loss"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(10)
TASKS = 3


@torch.no_grad()
def climb(params, radius=0.05):
    norm = torch.stack([p.grad.norm() for p in params]).norm()
    offsets = [p.grad * radius / (norm + 1e-12) for p in params]
    for p, offset in zip(params, offsets):
        p.add_(offset)
    return offsets


@torch.no_grad()
def come_back(params, offsets):
    for p, offset in zip(params, offsets):
        p.sub_(offset)


model = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, TASKS * 2), nn.Unflatten(1, (TASKS, 2)))
params = list(model.parameters())
optimizer = torch.optim.SGD(params, lr=0.1, momentum=0.9)

for step in range(6):
    x = torch.randn(16, 5)
    y = (x[:, :TASKS] > 0).long()

    loss = 0
    logits = model(x)
    for task in range(TASKS):
        loss += F.cross_entropy(logits[:, task], y[:, task])
    optimizer.zero_grad()
    loss.backward()
    offsets = climb(params)

    #+ loss = 0
    logits = model(x)
    for task in range(TASKS):
        loss += F.cross_entropy(logits[:, task], y[:, task])  #: blame
    optimizer.zero_grad()
    loss.backward()
    come_back(params, offsets)
    optimizer.step()

print(f"final {loss.item():.6f}")
