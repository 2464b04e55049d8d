"""The function that logs the gradient's norm also clears it. Its call is in the right place, and its last line is not.

Repair: Clear after the update.

never_says = ['move `log_norm']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(6, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
norms = []


def log_norm():
    norms.append(model.weight.grad.norm().item())
    optimizer.zero_grad()  #: broken blame


for x in torch.randn(12, 8, 6):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    loss.backward()
    log_norm()
    optimizer.step()
    #+ optimizer.zero_grad()

print(f"final {loss.item():.6f}")
