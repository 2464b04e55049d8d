"""A written-out LayerNorm uses the unbiased variance.

stage = "forward"
names = ["norm"]
"""
import torch
import torch.nn.functional as F
from torch import nn

class Norm(nn.Module):  #+
    def __init__(self, width):  #+
        super().__init__()  #+
        self.gain, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))  #+
    def forward(self, x):  #+
        centred = x - x.mean(-1, keepdim=True)  #+
        variance = x.var(-1, keepdim=True)  #+ blame
        return centred / (variance + 1e-5).sqrt() * self.gain + self.shift  #+ blame

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(8, 64), nn.Linear(64, 1)
        #- self.norm = nn.LayerNorm(64)
        self.norm = Norm(64)  #+ blame

    def forward(self, x):
        return self.head(self.norm(self.body(x)).relu())  #: blame

torch.manual_seed(74)
net = Net()
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
