"""Reentrant checkpointing of a block whose input needs no gradient leaves the block untrained.

Repair: Use use_reentrant=False.

names = ["self.stem", "stem"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(5)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = mlp(5, 8), nn.Linear(8, 2)

    def forward(self, x):
        x = checkpoint(self.stem, x, use_reentrant=True)  #: broken blame
        #+ x = checkpoint(self.stem, x, use_reentrant=False)
        return self.head(x)


model = Net()
opt = torch.optim.SGD(model.parameters(), lr=0.2)
for x in torch.randn(20, 8, 5):
    loss = F.cross_entropy(model(x), (x[:, 0] > 0).long())
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
