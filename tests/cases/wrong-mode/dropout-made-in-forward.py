"""The dropout layer is made at each call, so eval() never reaches it.

Repair: Use the function, with the model's mode.

advises = ["__init__"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(6, 24), nn.Linear(24, 1)

    def forward(self, x):
        h = nn.Dropout(0.4)(self.a(x).tanh())  #: broken blame
        #+ h = F.dropout(self.a(x).tanh(), 0.4, self.training)
        return self.b(h)


net, x = Net(), torch.randn(128, 6)
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(20):
    net.train()
    opt.zero_grad()
    F.mse_loss(net(x[:96]), x[:96, :1]).backward()
    opt.step()
    net.eval()
    with torch.no_grad():
        error = (net(x[96:]) - x[96:, :1]).abs().mean()
print(f"final {error:.6f}")
