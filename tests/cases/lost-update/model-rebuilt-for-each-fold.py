"""Each fold builds a new model, and the optimizer keeps the first one's weights. No new line runs in that step.

Repair: Build a new optimizer with it.

severity = "warning"
step = 71
names = ["model"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def build():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))


model = build()
opt = torch.optim.SGD(model.parameters(), 0.05)
first = None
#| first = model
for fold in range(2):
    if fold:
        model = build()  #: blame
        #+ opt = torch.optim.SGD(model.parameters(), 0.05)
    for x in torch.randn(70, 8, 4):
        opt.zero_grad()
        #| opt.zero_grad(set_to_none=False)
        loss = F.mse_loss(model(x), x[:, :1])
        loss.backward()
        opt.step()
print(f"final {loss.item():.6f}")
