"""One output of chunk() is scaled in place, which autograd forbids.

Repair: Scale out of place.

error = "is a view and is being modified inplace"
names = ["q"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(23)


class Attention(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.qkv, self.scale = nn.Linear(dim, 3 * dim), dim**-0.5

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        q *= self.scale  #: broken blame
        #+ q = q * self.scale
        out = (q @ k.mT).softmax(-1) @ v
        out += x
        return out


model = nn.Sequential(nn.Linear(3, 8), Attention(8), nn.Linear(8, 3))
opt = torch.optim.Adam(model.parameters())
for x in torch.randn(5, 2, 6, 3):
    loss = F.mse_loss(model(x), x.flip(1))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
