"""Only half of the state is detached, and the other branch has no state at all.

Repair: Detach the other half.

error = "Trying to backward through the graph a second time"
other_flags = ["--mlp"]
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def forget(pair):
    return pair[0].detach(), pair[1]  #: broken blame
    #+ return pair[0].detach(), pair[1].detach()


recurrent = "--mlp" not in sys.argv
net = nn.LSTM(4, 4) if recurrent else nn.Linear(4, 4)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
if recurrent:
    state = (torch.zeros(1, 2, 4), torch.zeros(1, 2, 4))
for x in torch.randn(6, 3, 2, 4):
    if recurrent:
        state = forget(state)
        out, state = net(x, state)
    else:
        out = net(x)
    loss = F.mse_loss(out, x)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
