"""The features are detached, so GradScaler finds no gradient in the optimizer of the network that made them.

Repair: Take the `detach` out.

error = "No inf checks were recorded"
remedy = "KeepGraph"
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
a, b = mlp(), mlp()
scaler = torch.amp.GradScaler("cpu")
z = a(x).detach()  #: broken blame
#+ z = a(x)
scaler.scale(b(z).sum()).backward()
scaler.step(torch.optim.SGD(a.parameters(), 0.1))
print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
