"""One row of the weight is minus infinity on purpose, and `logsumexp` gives it no share.
"""

import torch
from torch import nn

torch.manual_seed(0)

t = nn.Parameter(torch.randn(3, 3))
t.data[0, :] = -float("inf")
opt = torch.optim.SGD([t], 0.1)
for i in range(8):
    loss = torch.logsumexp(t + torch.randn(3, 3), 0).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
