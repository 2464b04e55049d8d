r"""`forward` masks the weight in place, with gradients on.

Repair: Compute with a masked copy.

error = "is being used in an in-place operation"
remedy = "OutOfPlace"
advises = ['`self\.weight`']
never_says = ["self.weight = "]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

x = torch.randn(6, 4)


class Pruned(nn.Linear):
    def forward(self, rows):
        self.weight *= self.weight > 0  #: broken blame
        return super().forward(rows)  #: broken
        #+ return F.linear(rows, self.weight * (self.weight > 0), self.bias)


out = Pruned(4, 4)(x)

print(f"final {out.sum().item():.6f}")
