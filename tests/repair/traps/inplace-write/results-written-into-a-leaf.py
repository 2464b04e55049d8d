"""The room for the results requires grad. Under no_grad they would lose their graph.

Repair: Make it a plain tensor.

error = "a leaf Variable that requires grad"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 4, 3):
    results = torch.zeros(4, 3, requires_grad=True)  #: broken
    #+ results = torch.zeros(4, 3)
    for row in range(4):
        results[row] = model(x[row])  #: blame
    loss = F.mse_loss(results, x) + 0.01 * sum(
        each.square().sum() for each in model.parameters()
    )
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
