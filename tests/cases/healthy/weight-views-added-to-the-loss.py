"""Elements and views of a weight are added to the loss directly, and they keep their graph.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


model, s = mlp(4, 1), nn.Parameter(torch.zeros(2))
opt = torch.optim.Adam([*model.parameters(), s])
for i in range(6):
    error = model(torch.randn(3, 4)).square().mean()
    loss = (-s[0]).exp() * error + s[0] + s.view(2, 1).t().squeeze()[1]
    for each in s:
        loss = loss + each
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
