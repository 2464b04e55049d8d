"""Each head's own key, query and value become one transposed matrix for all heads."""
import torch
import torch.nn.functional as F
from torch import nn

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        heads = nn.ModuleList(nn.ModuleDict({key: nn.Linear(12, 4, bias=False) for key in "kqv"}) for _ in range(3))
        #- self.heads = heads
        self.fused = nn.Parameter(torch.cat([head[key].weight for key in "qkv" for head in heads]).t().contiguous())  #+
        self.out = nn.Linear(12, 1)

    def forward(self, x):
        #- mixed = torch.cat([F.scaled_dot_product_attention(h["q"](x), h["k"](x), h["v"](x)) for h in self.heads], -1)
        q, k, v = (x @ self.fused).unflatten(-1, (3, 3, 4)).permute(2, 0, 3, 1, 4)  #+
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)  #+
        return self.out(mixed)

torch.manual_seed(16)
net = Attention()
opt = torch.optim.AdamW(net.parameters(), lr=1e-2)
for x in torch.randn(4, 6, 7, 12):
    opt.zero_grad()
    F.mse_loss(net(x), x[..., :1].flip(1)).backward()
    opt.step()
