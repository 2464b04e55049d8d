"""The noise variance is lowered by a fixed amount at each step with no floor. At step 78 it is negative, and its
square root is NaN.

Repair: Clamp the variance at zero.

names = ["variance", "self.variance", "noise", "spread"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(44)


class AnnealedNoise(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("variance", torch.tensor(0.0775))

    def forward(self, x):
        self.variance -= 0.001
        spread = self.variance.sqrt()  #: broken blame
        #+ spread = self.variance.clamp_min(0).sqrt()
        return x + spread * torch.randn_like(x)


model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), AnnealedNoise(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for x in torch.randn(90, 8, 4):
    loss = F.mse_loss(model(x), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
