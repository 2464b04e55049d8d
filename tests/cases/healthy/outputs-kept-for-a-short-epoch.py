"""The outputs keep their graphs for four steps, and are then dropped.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


model = mlp(4, 2)
opt = torch.optim.Adam(model.parameters())
hist = []
for e in range(3):
    outs = []
    for i in range(4):
        y = model(torch.randn(4, 4))
        loss = y.sum()
        opt.zero_grad()
        loss.backward()
        opt.step()
        outs.append(y)
    hist.append(torch.cat(outs).mean().item())

print(f"final {loss.item():.6f}")
