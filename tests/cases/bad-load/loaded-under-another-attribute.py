"""The checkpoint goes into a second model that nothing uses.

Repair: Load the one that is trained.
"""

import torch
from torch import nn

torch.manual_seed(0)
def mk():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
class Agent:
    def __init__(self):
        self.net = mk()
        self.opt = torch.optim.SGD(self.net.parameters(), lr=0.05)
    def load(self, sd):
        self.model = mk()  #: broken blame
        self.model.load_state_dict(sd)  #: broken blame
        #+ self.net.load_state_dict(sd)
a = Agent()
a.load(mk().state_dict())
for i in range(100):
    a.opt.zero_grad()
    loss = a.net(torch.randn(8, 8)).square().mean()
    loss.backward()
    a.opt.step()
print(f"final {loss.item():.6f}")
