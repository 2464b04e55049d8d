"""The optimizer holds a network that the loss does not use, so GradScaler finds no gradient.

Repair: Give it the network of the loss.

error = "No inf checks were recorded"
advises = ["the weights that the loss uses"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
a, b = mlp(), mlp()
scaler = torch.amp.GradScaler("cpu")
other = torch.optim.SGD(b.parameters(), 0.1)  #: broken blame
#+ other = torch.optim.SGD(a.parameters(), 0.1)
scaler.scale(a(x).sum()).backward()
scaler.step(other)
print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
