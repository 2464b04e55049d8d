"""The weights are normalised through `.data` before each of two forward passes. The second time changes them only by
rounding.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
c = torch.randint(4, (16,))
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)


def f(t):
    w = model[2].weight.data
    w.div_(w.norm(dim=1, keepdim=True))
    return model(t)


for step in range(10):
    loss = F.cross_entropy(f(x), c) + F.cross_entropy(f(y), c)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
