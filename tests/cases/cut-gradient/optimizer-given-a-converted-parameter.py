"""The conversion makes a tensor that is no leaf, and the optimizer refuses it.

Repair: Make the Parameter in that dtype.

error = "can't optimize a non-leaf Tensor"
advises = ["`dtype=`"]
"""

import torch
from torch import nn

torch.manual_seed(0)

s = nn.Parameter(torch.tensor(0.0))
w = s.double()  #: broken blame
#+ w = nn.Parameter(torch.tensor(0.0, dtype=torch.float64))
torch.optim.SGD([w], 0.1)  #: light
print(f"final {w.item():.6f}")
