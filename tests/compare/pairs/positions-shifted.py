"""The table of positions, a buffer, has another base.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 9)
        #- rates = 10000 ** -(torch.arange(8) / 8)
        rates = 1000 ** -(torch.arange(8) / 8)  #+ blame
        self.register_buffer("positions", (torch.arange(20)[:, None] * rates).sin())  #: blame

    def forward(self, ids):
        h = self.embed(ids) + self.positions[: ids.shape[1]]  #: blame
        return self.head(h.tanh())

torch.manual_seed(108)
net = Net()
opt = torch.optim.Adam(net.parameters())
for ids in torch.randint(9, (4, 6, 11)):
    opt.zero_grad()
    F.cross_entropy(net(ids).flatten(0, 1), ids.roll(1, 1).flatten()).backward()
    opt.step()
