"""All densities start below zero. The ReLU then stops their gradient, and its zeros stop that of the colours.

Repair: Use softplus.

severity = "warning"
says = ['`relu` is flat']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
field = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 4))
nn.init.constant_(field[2].bias, -4.0)
optimizer = torch.optim.Adam(field.parameters())
for step in range(10):
    raw = field(torch.rand(8, 5, 3))
    density = F.relu(raw[..., 3:])  #: broken blame
    #+ density = F.softplus(raw[..., 3:])
    loss = F.mse_loss((density * raw[..., :3]).sum(1), torch.rand(8, 3))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
