"""The rate pushes the output below its ReLU for every input. The loss has no known constant prediction.

Repair: Lower the rate.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 1))
nn.init.constant_(model[2].bias, 1.0)
opt = torch.optim.RMSprop(model.parameters(), lr=0.1)  #: broken blame
#+ opt = torch.optim.RMSprop(model.parameters(), lr=0.001)
for step in range(150):
    x = torch.rand(32, 6)
    loss = F.l1_loss(model(x).relu(), x[:, :1] * x[:, 1:2])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
