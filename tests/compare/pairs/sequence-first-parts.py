"""Micro-batches along the second axis, and a forward fault in the second layer.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.mix, self.head = nn.GRU(5, 12), nn.Linear(12, 12), nn.Linear(12, 1)

    def forward(self, x):
        h, _ = self.rnn(x)
        #- h = F.leaky_relu(self.mix(h), 0.1)
        h = F.leaky_relu(self.mix(h))  #+ blame
        return self.head(h)

torch.manual_seed(109)
net = Net()
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 7, 8, 5):
    opt.zero_grad()
    #- F.mse_loss(net(x), x[..., :1]).backward()
    for part in x.chunk(2, 1):  #+
        (F.mse_loss(net(part), part[..., :1]) / 2).backward()  #+
    opt.step()
