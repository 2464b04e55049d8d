"""The script trains two models in turn. Only in the second do the features go through NumPy, so its first network
never learns.

Repair: Leave the features in torch.

severity = "warning"
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


for stage in range(2):
    a, b = mlp(4, 4), mlp(4, 1)
    opt = torch.optim.SGD([*a.parameters(), *b.parameters()], 0.1)
    for i in range(6):
        z = a(torch.randn(3, 4))
        if stage:  #: broken
            z = torch.from_numpy(z.detach().numpy())  #: broken blame
        opt.zero_grad()
        b(z).sum().backward()
        opt.step()

print(f"final {a[0].weight.norm().item():.6f}")
