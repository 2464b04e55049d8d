"""LBFGS reaches the minimum in its first step, so all later gradients are 0.
"""

import torch
from torch import nn

torch.manual_seed(0)

s = nn.Parameter(torch.tensor(0.0))
search = torch.optim.LBFGS([s], line_search_fn="strong_wolfe")


def closure():
    search.zero_grad()
    (loss := (s - 1) ** 2).backward()
    return loss


for step in range(5):
    search.step(closure)

print(f"final {s.item():.6f}")
