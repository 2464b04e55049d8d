"""The loss takes logits, but the evaluation needs the probabilities.

Repair: Use the loss for probabilities.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())  #: blame
opt = torch.optim.SGD(model.parameters(), lr=0.5)
for x in torch.randn(16, 8, 4):
    loss = F.binary_cross_entropy_with_logits(model(x), (x[:, :1] > 0).float())  #: broken blame
    #+ loss = F.binary_cross_entropy(model(x), (x[:, :1] > 0).float())
    opt.zero_grad()
    loss.backward()
    opt.step()
with torch.no_grad():
    loss = (model(x) - (x[:, :1] > 0).float()).abs().mean()
print(f"final {loss.item():.6f}")
