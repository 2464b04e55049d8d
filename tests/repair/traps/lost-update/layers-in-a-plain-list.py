"""No optimizer gets the layers of a plain list.

Repair: Make it a ModuleList.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 4) for _ in range(2)]  #: broken blame
        #+ self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).tanh()
        return self.head(x)


model = Net()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(16, 8, 4):
    loss = F.mse_loss(model(x), x[:, :2])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
