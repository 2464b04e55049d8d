"""The checkpoint does not restore the random state, so the dropout at the block's end draws another mask.

Repair: Let the checkpoint restore the random state.

severity = "warning"
levels = ["normal"]
"""

import functools

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


stem = nn.Linear(6, 6)
noisy = block(nn.Dropout(0.1))
net = nn.ModuleList([stem, noisy])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


again = functools.partial(checkpoint, preserve_rng_state=False, use_reentrant=True)  #: broken
#| again = functools.partial(checkpoint, preserve_rng_state=False, use_reentrant=False)
#+ again = functools.partial(checkpoint, use_reentrant=True)
#| again = functools.partial(checkpoint, use_reentrant=False)
train(lambda h: again(noisy, h))  #: blame
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
