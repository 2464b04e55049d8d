"""The features go through NumPy and come back as a new tensor, so the first network never learns.

Repair: Compute them in torch.

severity = "warning"
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import FloatTensor, from_numpy, nn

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
Tensor = torch.FloatTensor


def wrap(array):
    make = torch.from_numpy
    return make(array)


for step in range(4):
    array = np.tanh(a(x).detach().numpy())  #: broken blame
    update(opt, F.mse_loss(b(torch.from_numpy(array)) + s, y))  #: broken
    #| update(opt, F.mse_loss(b(from_numpy(array)) + s, y))
    #| update(opt, F.mse_loss(b(FloatTensor(array)) + s, y))
    #| update(opt, F.mse_loss(b(Tensor(array)) + s, y))
    #| update(opt, F.mse_loss(b(torch.FloatTensor(array)) + s, y))
    #| update(opt, F.mse_loss(b(torch.as_tensor(array)) + s, y))
    #| update(opt, F.mse_loss(b(getattr(torch, "FloatTensor")(array)) + s, y))
    #| update(opt, F.mse_loss(b(wrap(array)) + s, y))
    #| update(opt, F.mse_loss(b((lambda array: next(map(torch.from_numpy, [array])))(array)) + s, y))
    #+ features = a(x).tanh()
    #+ update(opt, F.mse_loss(b(features) + s, y))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
