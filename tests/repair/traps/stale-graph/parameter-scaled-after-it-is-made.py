"""Scaling the Parameter leaves a plain tensor, which no optimizer holds.

Repair: Scale its first value.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 2)) * 0.1  #: broken blame
        #+ self.weight = nn.Parameter(torch.randn(4, 2) * 0.1)
        self.bias = nn.Parameter(torch.zeros(2))

    def forward(self, x):
        return x @ self.weight + self.bias


model = Head()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 8, 4):
    loss = F.mse_loss(model(x), x[:, :2])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
