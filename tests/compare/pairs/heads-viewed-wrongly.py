"""A view takes the place of a view and a transpose.

stage = "forward"
says = "in another order"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(16, 16) for _ in range(4))

    def split(self, x):
        #- return x.view(5, 7, 2, 8).transpose(1, 2)
        return x.view(5, 2, 7, 8)  #+ blame

    def forward(self, x):
        q, k, v = self.split(self.q(x)), self.split(self.k(x)), self.split(self.v(x))
        scores = q @ k.transpose(-1, -2) / 8**0.5
        mixed = scores.softmax(-1) @ v
        return self.out(mixed.transpose(1, 2).flatten(2))

torch.manual_seed(18)
net = Attention()
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 5, 7, 16):
    opt.zero_grad()
    F.mse_loss(net(x), x.flip(1)).backward()
    opt.step()
