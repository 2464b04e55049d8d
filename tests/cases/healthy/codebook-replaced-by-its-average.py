"""The codebook follows a moving average and becomes a new Parameter in each step, so it needs no optimizer.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
emb = nn.Embedding(6, 4)
opt = torch.optim.Adam([*model.parameters(), *emb.parameters()])
for step in range(10):
    z = model(x)
    i = torch.cdist(z, emb.weight).argmin(1)
    oh = F.one_hot(i, 6).float()
    q = oh @ emb.weight
    emb.weight = nn.Parameter(0.9 * emb.weight + 0.1 * (oh.t() @ z) / (oh.sum(0)[:, None] + 1))
    loss = F.mse_loss(z + (q - z).detach(), y) + F.mse_loss(z, q.detach())
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
