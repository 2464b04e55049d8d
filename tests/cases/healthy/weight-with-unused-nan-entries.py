"""One entry of the weight is NaN on purpose, and `nansum` leaves it out.
"""

import torch
from torch import nn

torch.manual_seed(0)

w = nn.Parameter(torch.tensor([1.0, float("nan")]))
opt = torch.optim.SGD([w], 0.1)
for i in range(4):
    opt.zero_grad()
    w.nansum().backward()
    opt.step()

print(f"final {w[0].item():.6f}")
