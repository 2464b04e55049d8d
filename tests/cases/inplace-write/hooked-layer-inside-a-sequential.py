"""A backward hook makes a layer's output a view, and the next layer writes it. The batch itself is innocent.

Repair: Build the ReLU out of place.

error = "is a view and is being modified inplace"
says = ['the input of `model.1`']
never_says = ['`batch` is']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 1))  #: broken blame
#+ model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=False), nn.Linear(8, 1))
model[0].register_full_backward_hook(lambda module, given, taken: None)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(4):
    batch = torch.randn(16, 4, requires_grad=True)
    loss = F.mse_loss(model(batch), batch.detach()[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
