"""The training function calls reset_parameters() on every layer, after the checkpoint was loaded.

Repair: Leave the weights as they are.
"""

import torch
from torch import nn

torch.manual_seed(0)
def build():
    return nn.Sequential(nn.Conv1d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(24, 1))


def fit(model):
    for layer in model:  #: broken
        if hasattr(layer, "reset_parameters"):  #: broken
            layer.reset_parameters()  #: broken blame
    opt = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(5):
        loss = model(torch.randn(8, 1, 8)).square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
    return loss.item()


model = build()
model.load_state_dict(build().state_dict())
print(f"final {fit(model):.6f}")
