"""The model detaches its output. An earlier call only looks at the shape, and does not need the cut.

Repair: Take the `detach` out.

error = "does not require grad and does not have a grad_fn"
remedy = "KeepGraph"
"""

import torch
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


def model(t):
    return a(t).detach()  #: broken blame
    #+ return a(t)


print(model(y).shape)
update(opt, model(x).sum())
print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
