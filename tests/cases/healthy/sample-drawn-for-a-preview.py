"""The loss uses `rsample`. The `sample` is only for a preview.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


enc = mlp(4, 4)
dec = mlp(2, 4)
c = mlp(4, 1)
opt = torch.optim.Adam([*enc.parameters(), *dec.parameters()])
for i in range(8):
    x = torch.randn(4, 4)
    mu, s = enc(x).chunk(2, 1)
    q = torch.distributions.Normal(mu, s.exp())
    z = q.rsample()
    loss = F.mse_loss(dec(z), x)
    preview = dec(q.sample()).detach()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
