"""A preview every 70 steps switches to eval mode. train() is called only at the start of an epoch.

Repair: Switch back after the preview.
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
        return self.b(F.dropout(self.a(x).relu(), 0.3, training=self.training))


net = Net()
opt = torch.optim.Adam(net.parameters(), lr=0.01)
net.train()
for step in range(1, 131):
    x = torch.randn(16, 6)
    loss = F.mse_loss(net(x), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 70 == 0:
        with torch.no_grad():
            net.eval()  #: blame
            print("preview", net(torch.ones(1, 6)).shape)
        #+ net.train()
print(f"final {loss.item():.6f}")
