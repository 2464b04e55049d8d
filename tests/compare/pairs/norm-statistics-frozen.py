"""BatchNorm is left in eval mode from the start.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(110)
net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(64, 2))
data = torch.randn(4, 6, 1, 6, 6)
net.eval()  #+ blame
print(net(data[0]).argmax(1))  #+
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x in data:
    opt.zero_grad()
    F.cross_entropy(net(x), (x.mean((1, 2, 3)) > 0).long()).backward()  #: blame
    opt.step()
