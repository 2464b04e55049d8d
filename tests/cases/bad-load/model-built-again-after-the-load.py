"""The model is loaded, scored, and then built again before the training.

Repair: Train the loaded one.
"""

import torch
from torch import nn

torch.manual_seed(0)
def build():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))


model = build()
model.load_state_dict(build().state_dict())  #: blame
print("parameters", sum(p.numel() for p in model.parameters()))
model = build().to("cpu")  #: broken blame
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    loss = model(torch.randn(8, 8)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
