"""`weight_norm` takes the norm of unset weights, but all its parameters are initialised afterwards.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

x, y = torch.randn(16, 4), torch.randn(16, 4)


class L(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(4, 4))

    def forward(self, t):
        return t @ self.weight


model = nn.utils.parametrizations.weight_norm(L())
for p in model.parameters():
    nn.init.normal_(p)
opt = torch.optim.Adam(model.parameters())
for step in range(10):
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
