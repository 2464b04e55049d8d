"""The gradient shrinks in each of ten sigmoid layers, and none of it reaches the first.

Repair: Use two layers.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Deep(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(12, 12) for _ in range(depth))
        self.out = nn.Linear(12, 1)

    def forward(self, x):
        for layer in self.layers:
            x = torch.sigmoid(layer(x))  #: blame
        return self.out(x)


model = Deep(10)  #: broken
#+ model = Deep(1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(150):
    x = torch.randn(32, 12)
    loss = F.mse_loss(model(x), x[:, :1] + x[:, 1:2])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
