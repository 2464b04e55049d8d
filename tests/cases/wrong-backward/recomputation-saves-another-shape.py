r"""The block's slice grows with each call, so the recomputation saves a tensor of another shape.

Repair: Keep the slice the same.

error = "have different metadata"
says = ['shape \[1, 6\], the recomputation saved']
levels = ["normal"]
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)

stem = nn.Linear(6, 6)
net = nn.ModuleList([stem])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


calls = []


def run(t):
    calls.append(1)
    return t[: len(calls)].exp()  #: broken
    #+ return t[:1].exp()


train(lambda h: checkpoint(run, h, use_reentrant=False))  #: blame
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
