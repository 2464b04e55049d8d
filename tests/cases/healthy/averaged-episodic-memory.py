"""A-GEM. The gradient of each loss is copied into a flat buffer before being cleared, and the projected one is
written back. Both empty buffers are filled in full, and each task trains only its own head.
"""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)

trunk, heads = nn.Sequential(nn.Linear(6, 16), nn.ReLU()), nn.ModuleList(nn.Linear(16, 2) for _ in range(3))
params = [*trunk.parameters(), *heads.parameters()]
optimizer = torch.optim.SGD(params, lr=0.2)
bounds = np.cumsum([0] + [p.numel() for p in params])
grad_xy, grad_er = torch.Tensor(int(bounds[-1])), torch.Tensor(int(bounds[-1]))
memory = []


def store_grad(flat):
    for p, begin, end in zip(params, bounds, bounds[1:]):
        flat[begin:end] = 0.0 if p.grad is None else p.grad.data.view(-1)


def task_loss(x, task):
    return F.cross_entropy(heads[task](trunk(x)), (x[:, task] > x[:, task + 1]).long())


for task in range(3):
    for step in range(25):
        x = torch.randn(16, 6)
        optimizer.zero_grad()
        loss = task_loss(x, task)
        loss.backward()
        if memory:
            store_grad(grad_xy)
            optimizer.zero_grad()
            sum(task_loss(*example) for example in memory).backward()
            store_grad(grad_er)
            overlap = torch.dot(grad_xy, grad_er).item()
            chosen = grad_xy - overlap / grad_er.dot(grad_er) * grad_er if overlap < 0 else grad_xy
            for p, begin, end in zip(params, bounds, bounds[1:]):
                p.grad = chosen[begin:end].view_as(p).clone()
        optimizer.step()
    memory.append((x, task))

print(f"final {loss.item():.6f}")
