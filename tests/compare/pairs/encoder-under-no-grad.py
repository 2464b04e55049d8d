"""A helper computes the features with no graph.

stage = "gradients"
names = ["encoder"]
"""
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16))
        self.head = nn.Linear(16, 1)

    @torch.no_grad()  #+ blame
    def features(self, x):
        return self.encoder(x)  #: blame

    def forward(self, x):
        return self.head(self.features(x))  #: blame

torch.manual_seed(41)
net = Net()
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 10, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
