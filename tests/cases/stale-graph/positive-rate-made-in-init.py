r"""The attribute is a function of a Parameter, computed once. The Parameter itself is never registered.

Repair: Register the Parameter and transform it at each use. Detaching freezes a value that was meant to learn.

error = "backward through the graph a second time"
names = ["rate"]
advises = ['`nn\.Parameter`.*`self\.rate`']
never_says = ['no_grad|\.detach\(\)']
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Decay(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = F.softplus(nn.Parameter(torch.zeros(1)))  #: broken blame
        #+ self.rate = nn.Parameter(torch.zeros(1))
        self.start = nn.Parameter(torch.ones(1))

    def forward(self, days):
        return self.start * torch.exp(-self.rate * days)  #: broken blame
        #+ return self.start * torch.exp(-F.softplus(self.rate) * days)


model, days = Decay(), torch.linspace(0, 3, 20)
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
for step in range(12):
    loss = F.mse_loss(model(days), 2 * torch.exp(-0.2 * days))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
