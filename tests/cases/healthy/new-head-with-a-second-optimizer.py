"""The head is replaced during training, and a second optimizer takes its weights.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


model = mlp(4, 2)
opt = torch.optim.SGD(model.parameters(), 0.1)
for i in range(12):
    if i == 5:
        model[2] = nn.Linear(8, 2)
        o2 = torch.optim.SGD(model[2].parameters(), 0.1)
    model.zero_grad()
    model(torch.randn(3, 4)).sum().backward()
    opt.step()
    if i >= 5:
        o2.step()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
