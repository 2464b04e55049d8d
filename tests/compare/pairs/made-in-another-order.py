"""Two layers of one shape are made in the other order, and so swap their values.

stage = "weights"
names = ["left", "right"]
"""
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        #- self.left = nn.Linear(8, 8)
        self.right = nn.Linear(8, 8)  #: blame
        self.left = nn.Linear(8, 8)  #+ blame

    def forward(self, x):
        return self.left(x).tanh() * self.right(x)

torch.manual_seed(20)
net = Net()
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 5, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x).backward()
    opt.step()
