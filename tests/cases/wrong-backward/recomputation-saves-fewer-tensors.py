"""The block takes another branch when it runs again, and saves fewer tensors.

Repair: Take the same branch.

error = "A different number of tensors was saved"
says = ["nothing more"]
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
    return t.exp().exp() if len(calls) == 1 else t.exp()  #: broken
    #+ return t.exp()


train(lambda h: checkpoint(run, h, use_reentrant=False))  #: blame
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
