"""The block reads a gate that is doubled in place before the backward pass.

Repair: Give the block its own copy.

severity = "warning"
levels = ["normal"]
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)

stem = nn.Linear(6, 6)
net = nn.ModuleList([stem])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward, after=lambda: None):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        after()
        loss.backward()
        optimizer.step()


gate = torch.ones(6)
train(lambda h: checkpoint(lambda t: t * gate, h, use_reentrant=False), lambda: gate.mul_(2))  #: broken blame
#+ train(lambda h: checkpoint(lambda t, gate=gate.clone(): t * gate, h, use_reentrant=False), lambda: gate.mul_(2))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
