"""The attention function drops weights in eval mode too.

Repair: Use the model's mode.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class A(nn.Module):
    def __init__(self):
        super().__init__()
        self.q = nn.Linear(4, 4)
    def forward(self, x):
        return F.scaled_dot_product_attention(self.q(x), x, x, dropout_p=0.3)  #: broken blame
        #+ return F.scaled_dot_product_attention(self.q(x), x, x, dropout_p=0.3 * self.training)
m = A()
o = torch.optim.SGD(m.parameters(), lr=0.05)
for i in range(70):
    x = torch.randn(8, 5, 4)
    o.zero_grad()
    F.mse_loss(m(x), x).backward()
    o.step()
m.eval()
with torch.no_grad():
    print(f"final {F.mse_loss(m(x), x).item():.6f}")
