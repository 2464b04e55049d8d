"""The first backward pass only measures the gradient's norm, which then scales the loss.

notes = ["stale-grad"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


model = mlp(4, 2)
opt = torch.optim.SGD(model.parameters(), 0.1)
for t in range(8):
    x = torch.randn(3, 4)
    opt.zero_grad()
    model(x).abs().sum().backward()
    n = nn.utils.clip_grad_norm_(model.parameters(), 1e9)
    opt.zero_grad()
    (model(x).sum() / n).backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
