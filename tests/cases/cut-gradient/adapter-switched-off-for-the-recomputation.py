r"""The adapter's switch is off again when the block is recomputed, so the adapter gets a gradient of zeros.

Repair: Bind the switch's value to the block.

severity = "warning"
says = ['`net\.2\.0` and `net\.2\.2`']
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


stem = nn.Linear(6, 6)
plain = block()
other = block()
net = nn.ModuleList([stem, plain, other])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


on = torch.zeros(1)


def forward(h):
    global on
    on = torch.ones(1)
    out = checkpoint(lambda t: (plain(t) + on * other(t)).tanh(), h, use_reentrant=True)  #: broken blame
    #| out = checkpoint(lambda t: (plain(t) + on * other(t)).tanh(), h, use_reentrant=False)
    #+ out = checkpoint(lambda t, on=on: (plain(t) + on * other(t)).tanh(), h, use_reentrant=True)
    #| out = checkpoint(lambda t, on=on: (plain(t) + on * other(t)).tanh(), h, use_reentrant=False)
    on = torch.zeros(1)
    return out


train(forward)
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
