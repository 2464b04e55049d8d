"""The loss is converted for the log after its backward pass.

Repair: Detach it.

error = "Can't call numpy()"
remedy = "LogDetached"
"""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 8, 4):
    loss = (net(x) - x[:, :1]).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    shown = loss.cpu().numpy()  #: broken blame
    #+ shown = loss.detach().cpu().numpy()
print(f"final {shown:.6f}")
