"""The helper cuts on purpose for the targets, and the prediction goes through it too.

Repair: Call the encoder itself.

error = "does not require grad"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder = nn.Linear(4, 3)
opt = torch.optim.SGD(encoder.parameters(), lr=0.1)


def embed(x):
    return encoder(x).detach()  #: blame


for x in torch.randn(6, 8, 4):
    target = embed(x.flip(1))
    loss = F.mse_loss(embed(x), target)  #: broken blame
    #+ loss = F.mse_loss(encoder(x), target)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
