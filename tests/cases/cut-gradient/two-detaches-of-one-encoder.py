"""Both uses of the encoder's output are detached, and nothing shows which of the two is the accident.

Repair: Remove the first detach.

severity = "warning"
advises = ["gradblame check"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder, head = nn.Linear(4, 8), nn.Linear(8, 8)
opt = torch.optim.SGD([*encoder.parameters(), *head.parameters()], 0.1)
for x in torch.randn(6, 8, 4):
    one = encoder(x).detach()  #: broken blame
    #+ one = encoder(x)
    other = encoder(x + 0.1).detach()  #: blame
    loss = F.mse_loss(head(one), other)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
