"""The filter keeps only keys that the model has, which are none, so the model is loaded with its own weights.

Repair: Strip the prefix first.
"""

import torch
from torch import nn

torch.manual_seed(0)
saved = nn.ModuleDict({"net": nn.Sequential(nn.Linear(8, 2))}).state_dict()
#+ saved = {key.removeprefix("net."): value for key, value in saved.items()}
model = nn.Sequential(nn.Linear(8, 2))
state = model.state_dict()
state.update({key: value for key, value in saved.items() if key in state})
model.load_state_dict(state)  #: blame
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    loss = model(torch.randn(8, 8)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
