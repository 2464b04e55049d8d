"""The adapter's mask is set only for the duration of the forward call. The checkpoint recomputes the block in
backward with the mask back at zero, so the adapter's gradient is all zeros and the loss never moves.

Repair: Run the backward pass while the mask is still set, or pass the mask as an argument.
"""

import contextlib

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(6, 6).requires_grad_(False)
        self.adapter = nn.Linear(6, 6)
        self.mask = torch.zeros(1)

    def forward(self, words):
        return torch.tanh(self.base(words) + self.mask * self.adapter(words))  #: blame


@contextlib.contextmanager
def dialect(block, mask):
    block.mask = mask
    yield
    block.mask = torch.zeros(1)  #: blame


torch.manual_seed(12)
block = Block()
optimizer = torch.optim.SGD(block.adapter.parameters(), lr=0.5)
words, wanted = torch.randn(8, 6, requires_grad=True), torch.rand(8, 6)
for step in range(10):
    optimizer.zero_grad()
    with dialect(block, (torch.arange(8) >= 3).float()[:, None]):  #: blame
        loss = F.mse_loss(checkpoint(block, words, use_reentrant=True), wanted)  #: blame
    loss.backward()  #: broken blame
        #+ loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
