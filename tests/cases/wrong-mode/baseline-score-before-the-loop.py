"""A first evaluation leaves the model in eval mode, and nothing calls train().

Repair: Call train() before the loop.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
def accuracy(net, x, y):
    net.train(False)  #: blame
    with torch.inference_mode():
        return (net(x).argmax(1) == y).float().mean().item()


x = torch.randn(256, 8)
y = x[:, :3].argmax(1)
net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
print(f"before {accuracy(net, x, y):.2f}")
opt = torch.optim.SGD(net.parameters(), lr=0.1)
#+ net.train()
for step in range(60):
    opt.zero_grad()
    F.cross_entropy(net(x), y).backward()
    opt.step()
print(f"final {accuracy(net, x, y):.6f}")
