"""A constructor's own tensor requires grad, and only its exponential is kept.

Repair: Register it, and transform it at each use.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Scaled(nn.Module):
    def __init__(self, floor):
        super().__init__()
        self.layer = nn.Linear(4, 2)
        self.scale = torch.zeros(2, requires_grad=True).exp() + floor  #: broken blame
        #+ self.log_scale = nn.Parameter(torch.zeros(2))

    def forward(self, x):
        return self.layer(x) * self.scale  #: broken
        #+ return self.layer(x) * (self.log_scale.exp() + 0.5)


model = Scaled(0.5)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 8, 4):
    loss = F.mse_loss(model(x), x[:, :2])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
