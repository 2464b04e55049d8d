"""The block is put in eval mode before the backward pass, so BatchNorm recomputes with its running statistics.

Repair: Leave it in train mode until then.

severity = "warning"
levels = ["normal"]
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


stem = nn.Linear(6, 6)
normed = block(nn.BatchNorm1d(6), nn.Dropout(0.3))
net = nn.ModuleList([stem, normed])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward, after=lambda: None):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        after()
        loss.backward()
        optimizer.step()


train(lambda h: checkpoint(normed.train()[:4], h, use_reentrant=True), normed.eval)  #: broken blame
#+ train(lambda h: checkpoint(normed.train()[:4], h, use_reentrant=True))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
