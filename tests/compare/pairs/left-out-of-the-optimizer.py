"""The optimizer is given the layers, and not the model's own scale.

stage = "update"
names = ["scale"]
says = "`scale` is not updated"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.scale = nn.Linear(8, 1), nn.Parameter(torch.ones(8))

    def forward(self, x):
        return self.body(x * self.scale)

torch.manual_seed(31)
net = Net()
#- opt = torch.optim.Adam(net.parameters())
opt = torch.optim.Adam(net.body.parameters())  #+ blame
for x in torch.randn(4, 10, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
