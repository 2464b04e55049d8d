"""A dropout that is written by hand never looks at `self.training`, so the validation loss is random.

Repair: Skip it in eval mode.

advises = ["unless `self.training` is true"]
"""

import torch
import torch.nn.functional as F
from torch import nn


class ColumnDropout(nn.Module):
    def forward(self, x):
        #+ if not self.training:
        #+     return x
        return x * (x.new_empty(1, x.shape[1]).bernoulli_(0.8).expand_as(x) / 0.8)  #: blame
        #| return x * x.new_empty(x.shape).bernoulli_(0.8) / 0.8


torch.manual_seed(0)
net = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), ColumnDropout(), nn.Linear(24, 1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
held_out = torch.randn(32, 6)
for epoch in range(3):
    net.train()
    for batch in range(12):
        x = torch.randn(16, 6)
        loss = F.mse_loss(net(x), x[:, :1])
        opt.zero_grad()
        loss.backward()
        opt.step()
    net.eval()
    with torch.no_grad():
        score = F.mse_loss(net(held_out), held_out[:, :1]).item()
print(f"final {score:.6f}")
