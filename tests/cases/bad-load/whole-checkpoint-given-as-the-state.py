"""The checkpoint holds the weights under "model". With strict=False, loading all of it fills nothing.

Repair: Load that entry.

advises = ["entry that holds the weights"]
"""

import io

import torch
from torch import nn

torch.manual_seed(0)
file = io.BytesIO()
torch.save({"epoch": 7, "model": nn.Linear(4, 2).state_dict()}, file)
file.seek(0)
model, checkpoint = nn.Linear(4, 2), torch.load(file)
model.load_state_dict(checkpoint, strict=False)  #: broken blame
#+ model.load_state_dict(checkpoint["model"])
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    loss = model(torch.randn(8, 4)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
