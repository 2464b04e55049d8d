"""The head is replaced between two phases, and each phase builds its own optimizer.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


model = mlp(4, 2)
for ph in range(2):
    opt = torch.optim.SGD(model.parameters(), 0.1)
    for i in range(5):
        opt.zero_grad()
        model(torch.randn(3, 4)).sum().backward()
        opt.step()
    model[2] = nn.Linear(8, 2)

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
