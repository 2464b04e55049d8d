"""bfloat16 comes with a lost residual connection.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = nn.Linear(8, 32), nn.Linear(32, 32), nn.Linear(32, 4)

    def forward(self, x):
        h = self.first(x)
        #- h = h + F.gelu(self.second(h))
        h = F.gelu(self.second(h))  #+ blame
        return self.head(h)  #: blame

torch.manual_seed(13)
net = Net()
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for x, y in zip(torch.randn(4, 32, 8), torch.randint(4, (4, 32))):
    opt.zero_grad()
    #- loss = F.cross_entropy(net(x), y)
    with torch.autocast("cpu", dtype=torch.bfloat16):  #+
        loss = F.cross_entropy(net(x), y)  #+
    loss.backward()
    opt.step()
