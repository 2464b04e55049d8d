"""The outer gradient is set by hand from the difference of weights.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(9)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


meta = mlp(1, 1)
meta_opt = torch.optim.SGD(meta.parameters(), lr=0.5)
for task in range(8):
    learner, x = copy.deepcopy(meta), torch.randn(10, 1)
    inner = torch.optim.SGD(learner.parameters(), lr=0.02)
    for _ in range(3):
        loss = F.mse_loss(learner(x), (x + task).sin())
        inner.zero_grad()
        loss.backward()
        inner.step()
    for p, q in zip(meta.parameters(), learner.parameters()):
        if p.grad is None:
            p.grad = torch.zeros_like(p)
        p.grad.data.zero_()
        p.grad.data.add_(p.data - q.data)
    meta_opt.step()

print(f"final {loss.item():.6f}")
