r"""`resize_` is called on a Parameter.

Repair: Use `reshape`.

error = "cannot resize variables"
says = ['w = w\.reshape']
"""

import torch
from torch import nn

torch.manual_seed(0)

x = torch.randn(6, 4)
w = nn.Parameter(x)
w.resize_(24)  #: broken blame
#+ w = w.reshape(24)
print(f"final {w.sum().item():.6f}")
