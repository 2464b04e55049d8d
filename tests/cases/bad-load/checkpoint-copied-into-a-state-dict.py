"""The checkpoint is put into the dict that state_dict() returns, which doesn't change the model.

Repair: Call load_state_dict.
"""

import io

import torch
from torch import nn

torch.manual_seed(0)
file = io.BytesIO()
torch.save(nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 1)).state_dict(), file)
file.seek(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 1))
model.state_dict().update(torch.load(file))  #: broken blame
#+ model.load_state_dict(torch.load(file))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    loss = model(torch.randn(8, 8)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
