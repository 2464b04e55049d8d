"""A perceptual term is detached, and is added for each sample before the mean.

Repair: Remove the detach.

severity = "warning"
"""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(6, 6)
features, weigh = nn.Linear(6, 9).requires_grad_(False), nn.Linear(9, 1, bias=False).requires_grad_(False)
opt = torch.optim.SGD(net.parameters(), 0.1)
for x in torch.randn(6, 4, 6):
    y = net(x)
    gap = weigh((features(y) - features(x)).square().detach())  #: broken blame
    #+ gap = weigh((features(y) - features(x)).square())
    loss = ((y - x).abs() + gap).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
