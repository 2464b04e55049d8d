"""A new encoder takes the place of the one that was just loaded.

Repair: Keep the loaded encoder.
"""

import copy

import torch
from torch import nn

torch.manual_seed(0)
def encoder():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16))


model = nn.ModuleDict({"encoder": encoder(), "head": nn.Linear(16, 1)})
model.load_state_dict(copy.deepcopy(model.state_dict()))  #: blame
model.encoder = encoder()  #: broken blame
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    loss = model.head(model.encoder(torch.randn(8, 8))).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
