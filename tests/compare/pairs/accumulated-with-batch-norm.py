"""BatchNorm takes its statistics over each micro-batch.

stage = "forward"
names = ["norm"]
"""
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6), nn.Linear(6, 3)

    def forward(self, x):
        x = self.conv(x)
        x = self.norm(x).relu()  #: blame
        return self.head(x.mean((2, 3)))

torch.manual_seed(2)
net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x, y in zip(torch.randn(4, 16, 2, 8, 8), torch.randint(3, (4, 16))):
    opt.zero_grad()
    #- F.cross_entropy(net(x), y).backward()
    for part, wanted in zip(x.chunk(2), y.chunk(2)):  #+
        (F.cross_entropy(net(part), wanted) / 2).backward()  #+
    opt.step()
