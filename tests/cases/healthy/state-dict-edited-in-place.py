"""The weights are shrunk through their state dict, which is then loaded. An adapter's few keys are loaded alone."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16), nn.Linear(16, 2))
state = model.state_dict()
for value in state.values():
    value.mul_(0.5)
model.load_state_dict(state)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    if step == 3:
        model.load_state_dict({"3.bias": torch.zeros(2), "old_head.bias": torch.zeros(16)}, strict=False)
    loss = model(torch.randn(8, 8)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
