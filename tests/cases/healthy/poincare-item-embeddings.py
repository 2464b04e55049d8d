"""Poincare embeddings of an item taxonomy. Sparse gradients are rescaled by a hand-written Riemannian optimizer.
The lookup's max_norm renormalises rows in place before they are read, and there is one lookup per step.
"""

import random

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
random.seed(0)


class RiemannianSGD(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, dict(lr=lr))

    def step(self, lr=None):
        for group in self.param_groups:
            for p in group["params"]:
                d_p = p.grad.data.coalesce()
                rows = d_p.indices()[0]
                metric = (1 - p.data[rows].pow(2).sum(1, keepdim=True)) ** 2 / 4
                p.data.index_add_(0, rows, d_p.values() * metric, alpha=-(lr or group["lr"]))


def distance(u, v):
    gap = (u - v).pow(2).sum(-1) / ((1 - u.pow(2).sum(-1)) * (1 - v.pow(2).sum(-1)))
    return torch.acosh((1 + 2 * gap).clamp(min=1 + 1e-6))


table = nn.Embedding(31, 3, sparse=True, max_norm=0.95)
table.weight.data.uniform_(-0.05, 0.05)
optimizer = RiemannianSGD(table.parameters(), lr=2.0)
for step in range(150):
    rows = []
    for child in random.sample(range(1, 31), 8):
        unrelated = [i for i in range(31) if i not in (child, (child - 1) // 2, 2 * child + 1, 2 * child + 2)]
        rows.append([child, (child - 1) // 2, *random.sample(unrelated, 4)])
    e = table(torch.tensor(rows))
    optimizer.zero_grad()
    loss = F.cross_entropy(-distance(e[:, :1], e[:, 1:]), torch.zeros(8, dtype=torch.long))
    loss.backward()
    optimizer.step(lr=0.2 if step < 20 else None)

print(f"final {loss.item():.6f}")
