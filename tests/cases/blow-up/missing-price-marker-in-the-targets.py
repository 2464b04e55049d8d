"""One target is the marker -999999. Its batch throws the weights far away, and the ReLUs die.

Repair: Leave that sample out.

says = ["row 5 ", "sample 1605 "]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randn(2400, 8)
y = x[:, :1].abs() + x[:, 1:2]
y[1605] = -999999.0
#+ y[1605] = 0.0
loader = DataLoader(TensorDataset(x, y), batch_size=16)
net = nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.03)
for features, price in loader:
    opt.zero_grad()
    loss = F.mse_loss(net(features), price)  #: blame
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
