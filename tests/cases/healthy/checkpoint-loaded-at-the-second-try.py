"""The first load matches no key, and the program tries again. It then draws its last layer afresh."""

import copy

import torch
from torch import nn

torch.manual_seed(0)
def build():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))


saved, model = {f"module.{key}": value for key, value in build().state_dict().items()}, build()
if model.load_state_dict(saved, strict=False).missing_keys:
    model.load_state_dict({key.removeprefix("module."): value for key, value in saved.items()})
model[2].reset_parameters()
working = copy.deepcopy(model)
del model
opt = torch.optim.SGD(working.parameters(), lr=0.1)
for step in range(5):
    loss = working(torch.randn(8, 8)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
