"""The fused projection's output is split by heads first, which its weights are not.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        #- self.q, self.k, self.v = (nn.Linear(16, 16, bias=False) for _ in range(3))
        self.qkv = nn.Linear(16, 48, bias=False)  #+
        self.out = nn.Linear(16, 1)

    def forward(self, x):
        #- q, k, v = (each(x).view(6, 7, 2, 8).transpose(1, 2) for each in (self.q, self.k, self.v))
        q, k, v = self.qkv(x).view(6, 7, 2, 24).transpose(1, 2).chunk(3, -1)  #+ blame
        mixed = F.scaled_dot_product_attention(q, k, v)  #: blame
        return self.out(mixed.transpose(1, 2).flatten(2))

torch.manual_seed(15)
net = Attention()
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for x in torch.randn(4, 6, 7, 16):
    opt.zero_grad()
    F.mse_loss(net(x), x[..., :1].flip(1)).backward()
    opt.step()
