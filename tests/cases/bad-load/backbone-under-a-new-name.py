"""The layers were renamed from `features` to `backbone`. Only the head still matches.

Repair: Rename the keys.
"""

import torch
from torch import nn

torch.manual_seed(0)
def build(name):
    body = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16))
    return nn.ModuleDict({name: body, "head": nn.Linear(16, 2)})


saved, model = build("features").state_dict(), build("backbone")
#+ saved = {key.replace("features", "backbone"): value for key, value in saved.items()}
model.load_state_dict(state_dict=saved, strict=False)  #: blame
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    loss = model["head"](model["backbone"](torch.randn(8, 8))).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
