"""A layer's output is added in place to a Parameter. Under no_grad it would pile up there, and train nothing.

Repair: Add out of place.

error = "a leaf"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.lin, self.pos = nn.Linear(4, 2), nn.Parameter(torch.zeros(8, 2))

    def forward(self, x):
        out = self.pos
        out += self.lin(x)  #: broken blame
        #+ out = out + self.lin(x)
        return out


model = Layer()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 8, 4):
    loss = F.mse_loss(model(x), x[:, :2]) + model.lin.weight.square().sum() + model.lin.bias.square().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
