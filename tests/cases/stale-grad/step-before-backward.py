"""The optimizer steps between the forward and the backward pass, just after the gradients were cleared.

Repair: Step after the backward pass.

says = ["comes before the backward pass"]
never_says = ["zero_grad"]
"""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(8, 8, 4):
    opt.zero_grad()
    loss = (net(x) - x[:, :1]).square().mean()
    opt.step()  #: broken blame
    loss.backward()
    #+ opt.step()
print(f"final {loss.item():.6f}")
