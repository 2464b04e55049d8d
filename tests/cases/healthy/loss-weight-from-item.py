"""The weight that balances two terms is a number on purpose. Both terms keep their graphs.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


model = mlp(4, 2)
opt = torch.optim.Adam(model.parameters())
best = 1.0
for i in range(12):
    x = torch.randn(6, 4)
    a = model(x).pow(2).mean()
    b = model(x).abs().mean()
    w = a.item() / (b.item() + 1e-8)
    loss = a + w * b + 1e-8
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
