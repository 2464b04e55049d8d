"""The attention is rewritten with einsum, and its softmax runs over the wrong axis.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        #- q, k, v = (each.view(5, 7, 2, 8).transpose(1, 2) for each in self.qkv(x).chunk(3, -1))
        #- weights = torch.softmax(q @ k.transpose(-1, -2) / 8**0.5, -1)
        #- mixed = (weights @ v).transpose(1, 2)
        q, k, v = self.qkv(x).view(5, 7, 3, 2, 8).unbind(2)  #+
        scores = torch.einsum("bihd,bjhd->bijh", q * 8**-0.5, k)  #+
        weights = scores.softmax(1)  #+ blame
        mixed = torch.einsum("bijh,bjhd->bihd", weights, v)  #+
        return self.out(mixed.flatten(2))

torch.manual_seed(75)
net = Attention()
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 5, 7, 16):
    opt.zero_grad()
    F.mse_loss(net(x), x.flip(1)).backward()
    opt.step()
