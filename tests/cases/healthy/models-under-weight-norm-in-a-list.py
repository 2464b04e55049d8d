"""Each kept model holds the graph of its normalised weight, as `weight_norm` requires.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

x, y = torch.randn(16, 4), torch.randn(16, 4)
models = []
for fold in range(8):
    model = nn.utils.weight_norm(nn.Linear(4, 4))
    opt = torch.optim.Adam(model.parameters())
    for step in range(2):
        loss = F.mse_loss(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
    models.append(model)

print(f"final {loss.item():.6f}")
