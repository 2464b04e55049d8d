"""The prototypes come from the encoder that is trained, which has another path to the loss.

Repair: Compute them in each step.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder, support = nn.Sequential(nn.Linear(4, 6), nn.Tanh()), torch.randn(3, 4)
opt = torch.optim.SGD(encoder.parameters(), lr=0.1)
prototypes = encoder(support)  #: broken blame
for x in torch.randn(6, 9, 4):
    #+ prototypes = encoder(support)
    loss = F.cross_entropy(encoder(x) @ prototypes.T, torch.arange(9) % 3)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
