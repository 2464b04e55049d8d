"""L-BFGS calls the closure several times in a step, and the gradients are cleared only once for each step.

Repair: Clear them in the closure.

severity = "warning"
remedy = "ClearGradients"
advises = ['start of the closure']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=4)
features = torch.randn(64, 4)
wanted = features @ torch.randn(4, 1)


def closure():
    #+ optimizer.zero_grad()
    loss = F.mse_loss(model(features), wanted)
    loss.backward()  #: blame
    return loss


for step in range(4):
    optimizer.zero_grad()
    loss = optimizer.step(closure)
print(f"final {loss.item():.6f}")
