"""The starting weights are cloned with their graph. Cloned anew, the penalty would always be zero.

Repair: Detach the snapshot.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 2)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
start = model.weight.tanh()  #: broken blame
#+ start = model.weight.tanh().detach()
for x in torch.randn(6, 8, 4):
    loss = F.mse_loss(model(x), x[:, :2]) + (model.weight.tanh() - start).square().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
