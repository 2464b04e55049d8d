"""A channel that ReLU has zeroed everywhere makes the root's derivative infinite.

Repair: Clamp the activations to a small positive value.

names = ["pooled", "powered", "x"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(17)


class GeM(nn.Module):
    def __init__(self):
        super().__init__()
        self.p = nn.Parameter(torch.tensor(3.0))

    def forward(self, x):
        #+ x = x.clamp(min=1e-6)
        powered = x.pow(self.p).mean((2, 3))  #: blame
        pooled = powered.pow(1.0 / self.p)  #: blame
        return pooled


model = nn.Sequential(nn.Conv2d(1, 6, 3), nn.ReLU(inplace=True), GeM(), nn.Linear(6, 2))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for images in torch.randn(20, 8, 1, 4, 4):
    loss = F.cross_entropy(model(images), (images.mean((1, 2, 3)) > 0).long())
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
