"""`checkpoint_sequential` does not restore the random state, so dropout draws other masks.

Repair: Let the checkpoint restore the random state.

severity = "warning"
levels = ["normal"]
"""

import functools

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint_sequential

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


stem = nn.Linear(6, 6)
noisy = block(nn.Dropout(0.1))
normed = block(nn.BatchNorm1d(6), nn.Dropout(0.3))
net = nn.ModuleList([stem, noisy, normed])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


again = functools.partial(checkpoint_sequential, preserve_rng_state=False, use_reentrant=False)  #: broken
#+ again = functools.partial(checkpoint_sequential, use_reentrant=False)
train(lambda h: again(noisy + normed, 2, h))  #: blame
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
