"""A step function cuts its own loss. It has two callers, and neither can do with the cut.

Repair: Take out `.data`.

error = "does not require grad"
"""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)


def update(x):
    loss = net(x).square().mean().data  #: broken blame
    #+ loss = net(x).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    return loss.item()


update(torch.zeros(8, 4))
for batch in torch.randn(4, 8, 4):
    last = update(batch)
print(f"final {last:.6f}")
