"""`torch.fill` takes only the shape of the empty tensor.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(10):
    w = torch.fill(torch.empty(16, 4), 0.5)
    loss = (w * (model(x) - y) ** 2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
