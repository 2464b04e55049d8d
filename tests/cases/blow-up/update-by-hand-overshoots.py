"""The update that is written by hand has too high a rate.

Repair: Lower it.
"""

import torch
from torch import nn

torch.manual_seed(0)
X = torch.randn(100, 5) * 3
Y = X.sum(1, keepdim=True)
w = torch.zeros(5, 1, requires_grad=True)
for i in range(120):
    loss = ((X @ w - Y) ** 2).mean()
    loss.backward()
    with torch.no_grad():
        w -= 0.2 * w.grad  #: broken blame
        #+ w -= 0.02 * w.grad
        w.grad.zero_()
print(f"final {loss.item():.6f}")
