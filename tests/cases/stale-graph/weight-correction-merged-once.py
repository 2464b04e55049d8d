"""The base weight and its learned correction are added once, in the constructor. Addition saves nothing, so
backward keeps working, but the forward pass uses the first value for ever.

Repair: Add them in forward.

names = ["self.merged", "merged"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(12)


class Corrected(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.register_buffer("base", base)
        self.correction = nn.Parameter(torch.zeros_like(base))
        self.bias = nn.Parameter(torch.zeros(len(base)))
        self.merged = self.base + self.correction  #: broken blame

    def forward(self, x):
        return F.linear(x, self.merged, self.bias)  #: broken blame
        #+ return F.linear(x, self.base + self.correction, self.bias)


layer = Corrected(torch.randn(3, 5))
optimizer = torch.optim.Adam(layer.parameters(), lr=5e-2)
for x in torch.randn(12, 16, 5):
    loss = F.mse_loss(layer(x), x[:, :3] + 1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
