"""The causal mask lets each position see the next, beside a harmless move of the scale.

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
        q, k, v = self.qkv(x).chunk(3, -1)
        #- scores = q @ k.mT / 4
        #- future = torch.ones(7, 7).triu(1).bool()
        scores = (q * 0.25) @ k.mT  #+
        future = torch.ones(7, 7).triu(2).bool()  #+ blame
        weights = scores.masked_fill(future, float("-inf")).softmax(-1)  #: blame
        return self.out(weights @ v)

torch.manual_seed(19)
net = Attention()
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 5, 7, 16):
    opt.zero_grad()
    F.mse_loss(net(x), x.roll(1, 1)).backward()
    opt.step()
