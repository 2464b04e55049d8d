"""The write also keeps the caller's tally, which no loss reads.

Repair: Save a copy.

error = "modified by an inplace operation"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def count(tally, x):
    tally += x.mean(0)  #: blame


model, tally = nn.Linear(3, 3), torch.ones(3)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 8, 3):
    loss = F.mse_loss(model(x), x) + 0 * model(tally).sum()  #: broken
    #+ loss = F.mse_loss(model(x), x) + 0 * model(tally.clone()).sum()
    count(tally, x)
    opt.zero_grad()
    loss.backward()
    opt.step()
loss = loss + tally.sum()
print(f"final {loss.item():.6f}")
