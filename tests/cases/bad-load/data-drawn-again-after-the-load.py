"""A loop gives each loaded matrix new random data.

Repair: Take the loop out.
"""

import torch
from torch import nn

torch.manual_seed(0)
def mk():
    return nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
m = mk()
m.load_state_dict(mk().state_dict())
for p in m.parameters():  #: broken blame
    if p.dim() > 1:  #: broken
        p.data = 0.02 * torch.randn_like(p)  #: broken blame
o = torch.optim.SGD(m.parameters(), lr=0.05)
for i in range(10):
    o.zero_grad()
    loss = m(torch.randint(20, (8,))).square().mean()
    loss.backward()
    o.step()
print(f"final {loss.item():.6f}")
