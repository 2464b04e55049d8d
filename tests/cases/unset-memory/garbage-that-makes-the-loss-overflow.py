"""A buffer from `torch.empty` goes into the loss, which then grows until it overflows. The rate is not to blame.

Repair: Fill it.
"""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 4)
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for x in torch.randn(40, 8, 4):
    gains = torch.empty(2, 4)  #: broken blame
    #+ gains = torch.ones(2, 4)
    # As large as garbage often is, whatever the other row happens to hold.
    gains[0] = 1e3  #: broken
    loss = (net(x) * gains.sum(0)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
