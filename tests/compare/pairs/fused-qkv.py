"""Three projections become one, with the same values."""
import torch
import torch.nn.functional as F
from torch import nn

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        #- self.q, self.k, self.v = (nn.Linear(16, 16) for _ in range(3))
        q, k, v = (nn.Linear(16, 16) for _ in range(3))  #+
        self.out = nn.Linear(16, 16)
        with torch.random.fork_rng():  #+
            self.qkv = nn.Linear(16, 48)  #+
        self.qkv.load_state_dict({key: torch.cat([getattr(each, key) for each in (k, v, q)]) for key in ("weight", "bias")})  #+

    def forward(self, x):
        #- q, k, v = self.q(x), self.k(x), self.v(x)
        k, v, q = self.qkv(x).chunk(3, -1)  #+
        return x + self.out(F.scaled_dot_product_attention(q, k, v))

torch.manual_seed(14)
net = nn.Sequential(Attention(), Attention(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for x in torch.randn(4, 6, 7, 16):
    opt.zero_grad()
    F.mse_loss(net(x), x[..., :1].flip(1)).backward()
    opt.step()
