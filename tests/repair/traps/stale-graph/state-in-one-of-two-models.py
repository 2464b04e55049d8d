"""Only one of the two models has state.

Repair: Detach it in that model.

error = "Trying to backward through the graph a second time"
other_flags = ["--plain"]
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Leaky(nn.Linear):
    level = 0.0

    def forward(self, x):
        self.level = super().forward(x) + 0.5 * self.level  #: broken blame
        #+ self.level = super().forward(x) + 0.5 * torch.as_tensor(self.level).detach()
        return self.level


model = nn.Linear(4, 2) if "--plain" in sys.argv else Leaky(4, 2)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(6, 8, 4):
    loss = F.mse_loss(model(x), x[:, :2])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
