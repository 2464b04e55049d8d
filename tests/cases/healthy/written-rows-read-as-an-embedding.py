"""The cache is partly unset, and `embedding` reads only rows that have been written.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
cache = torch.empty(100, 4)
for step in range(10):
    cache[step * 4 : step * 4 + 4] = x[:4]
    idx = torch.randint(step * 4 + 4, (16,))
    loss = F.mse_loss(model(F.embedding(idx, cache)), y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
