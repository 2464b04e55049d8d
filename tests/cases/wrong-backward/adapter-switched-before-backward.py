"""Two adapters take turns before one backward pass, so both checkpoints are recomputed with the second.

Repair: Pass the choice to the block.

levels = ["normal"]
also = ["cut-gradient"]
advises = ['active adapter']
says = ['adapters.1` in place of `block.adapters.0`']
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.adapters, self.active = nn.Linear(4, 4), nn.ModuleList(nn.Linear(4, 4) for _ in range(2)), 0

    def forward(self, hidden, choice=None):
        return self.base(hidden).tanh() + self.adapters[self.active if choice is None else choice](hidden)


block = Adapted()
optimizer = torch.optim.SGD(block.parameters(), lr=0.05)
for step in range(5):
    loss = 0
    for block.active in range(2):
        view = torch.randn(8, 4, requires_grad=True)
        output = checkpoint(block, view, use_reentrant=True)  #: broken blame
        #+ output = checkpoint(block, view, block.active, use_reentrant=True)
        loss = loss + F.mse_loss(output, view.detach())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
