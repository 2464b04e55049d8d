"""A gated layer's halves have changed places.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 32), nn.Linear(16, 1)

    def forward(self, x):
        #- gate, value = self.up(x).chunk(2, -1)
        value, gate = self.up(x).chunk(2, -1)  #+ blame
        h = F.silu(gate) * value  #: blame
        return self.down(h)

torch.manual_seed(114)
net = Gated()
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
