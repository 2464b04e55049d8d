"""Private training. Each example's gradient is clipped, moved to a sum and cleared, so there are many clips for one
update and the applied gradient is larger than the limit. The clip after the update has an infinite limit and only
reads the norm for the log.
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

LIMIT, NOISE, LOT = 0.5, 0.3, 8

torch.manual_seed(3)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
parameters = list(model.parameters())
optimizer = torch.optim.SGD(parameters, lr=0.1)
norms = []
for _ in range(20):
    records = torch.randn(LOT, 6)
    outcomes = (records[:, 0] > records[:, 1]).long()
    sums = [torch.zeros_like(p) for p in parameters]
    for record, outcome in zip(records.split(1), outcomes.split(1)):
        model.zero_grad()
        F.cross_entropy(model(record), outcome).backward()
        nn.utils.clip_grad_norm_(parameters, LIMIT)
        for total, p in zip(sums, parameters):
            total += p.grad
    for total, p in zip(sums, parameters):
        p.grad = total + NOISE * LIMIT * torch.randn_like(total)
    optimizer.step()
    norms.append(nn.utils.clip_grad_norm_(parameters, math.inf).item())

records = torch.randn(128, 6)
with torch.no_grad():
    loss = F.cross_entropy(model(records), (records[:, 0] > records[:, 1]).long())
print(f"largest norm {max(norms):.3f}")
print(f"final {loss.item():.6f}")
