"""The writes to a chunk are meant to change the whole.

Repair: Take the half by slicing.

error = "is being modified inplace"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 4)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 8, 3):
    out = model(x)
    left, right = out.chunk(2, 1)  #: broken
    #+ left, right = out[:, :2], out[:, 2:]
    left *= 0.5  #: blame
    loss = F.mse_loss(out[:, 1:], x) + 0.1 * left.detach().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
