"""Adam's epsilon rounds to 0 in float16, so an entry with a gradient of 0 is updated by 0 / 0.

Repair: Use an epsilon that float16 can hold.

severity = "error"
step = 1
says = ["`eps`, which is 0 in float16", "gets its settings here"]
"""

import torch
from torch import nn

torch.manual_seed(0)

w = nn.Parameter(torch.ones(2, dtype=torch.float16))
opt = torch.optim.Adam([w])  #: broken
#+ opt = torch.optim.Adam([w], eps=1e-4)
for i in range(4):
    opt.zero_grad()
    w[0].square().backward()
    opt.step()  #: blame

print(f"final {w.sum().item():.6f}")
