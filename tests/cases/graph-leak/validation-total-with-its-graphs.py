"""Validation runs with gradients on, and its total keeps the graph of every batch.

Repair: Validate under `torch.no_grad()`.

severity = "warning"
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


model = mlp(4, 1)
opt = torch.optim.SGD(model.parameters(), 0.1)


#+ @torch.no_grad()
def ev():
    t = 0
    for i in range(12):
        t += model(torch.randn(3, 4)).sum()  #: blame
    return float(t.detach())


for e in range(3):
    for i in range(3):
        opt.zero_grad()
        model(torch.randn(3, 4)).sum().backward()
        opt.step()
    ev()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
