"""The recurrent cell starts with weights of size 1,000, so its tanh is always at 1 or -1.

Repair: Keep the default initialisation.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
cell, head = nn.Linear(20, 16), nn.Linear(16, 1)
nn.init.normal_(cell.weight, std=1000)  #: broken blame
opt = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=3e-3)
for step in range(120):
    series, state = torch.randn(32, 5, 4), torch.zeros(32, 16)
    for t in range(5):
        state = torch.tanh(cell(torch.cat([series[:, t], state], 1)))
    loss = F.mse_loss(head(state), series[:, -2, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
