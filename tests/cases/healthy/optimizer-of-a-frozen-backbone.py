"""The backbone has its own optimizer, which steps in vain while it is frozen. The head learns meanwhile."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
backbone, head = nn.Linear(4, 8), nn.Linear(8, 1)
optimizers = [torch.optim.SGD(part.parameters(), 0.05) for part in (backbone, head)]
backbone.requires_grad_(False)
for step, x in enumerate(torch.randn(20, 8, 4)):
    backbone.requires_grad_(step >= 12)
    #| backbone.requires_grad_(step >= 100)
    loss = F.mse_loss(head(backbone(x).tanh()), x[:, :1])
    loss.backward()
    for opt in optimizers:
        opt.step()
        opt.zero_grad()
print(f"final {loss.item():.6f}")
