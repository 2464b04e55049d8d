"""Each of ten hooks keeps one value with its graph, and replaces it in the next step.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

x, y = torch.randn(16, 4), torch.randn(16, 4)
model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(10)])
opt = torch.optim.Adam(model.parameters())
stats = {}
for i, l in enumerate(model):
    l.register_forward_hook(lambda mod, a, o, i=i: stats.__setitem__(i, o.abs().mean()))
for step in range(10):
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
