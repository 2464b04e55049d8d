"""The roughness is computed in NumPy, so adding it to the loss trains nothing.

Repair: Compute it in torch.

severity = "warning"
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)


def roughness(out):
    return float(np.abs(np.diff(out.detach().numpy())).mean())  #: broken blame
    #+ return out.diff().abs().mean()


for step in range(4):
    out = b(a(x)) + s
    update(opt, F.mse_loss(out, y) + roughness(out))  #: broken
    #| update(opt, F.mse_loss(out, y) + 0.1 * torch.tensor(roughness(out)))
    #+ update(opt, F.mse_loss(out, y) + roughness(out))
    #| update(opt, F.mse_loss(out, y) + 0.1 * roughness(out))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
