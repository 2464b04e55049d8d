"""The script itself casts the weight once, before the loop. The `autocast` inside the loop is not at fault.

Repair: Cast it in each step.

names = ["half"]
never_says = ["autocast"]
"""

import torch
from torch import nn

torch.manual_seed(0)
weight = nn.Parameter(torch.randn(4, 1))
optimizer = torch.optim.SGD([weight], 0.1)
half = weight.to(torch.bfloat16)  #: broken blame
for batch in torch.randn(8, 16, 4):
    #+ half = weight.to(torch.bfloat16)
    with torch.autocast("cpu"):
        loss = (batch @ half).float().square().mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
