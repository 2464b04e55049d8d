"""The root of 0 gives NaN gradients, which are replaced before each update.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
c = torch.randint(4, (16,))
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(40):
    opt.zero_grad()
    model(x).relu().pow(2).sum(1).mul(c > 0).sqrt().mean().backward()
    for p in model.parameters():
        p.grad.nan_to_num_(0, 0, 0)
    opt.step()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
