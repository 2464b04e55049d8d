"""The best weights are kept as `state_dict()`, which goes on changing, so loading them restores nothing.

Repair: Keep a copy.

advises = ["deepcopy"]
"""

import copy

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(80):
    loss = (model(torch.randn(8, 4)) - 1).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step == 60:
        best = model.state_dict()  #: broken blame
        #+ best = copy.deepcopy(model.state_dict())
model.load_state_dict(best)
print(f"final {model.bias.item():.6f}")
