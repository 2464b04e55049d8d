"""The temperature enters the model's loss as a number on purpose, and learns from a loss of its own.
"""

import math

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


model, log_alpha = mlp(4, 1), torch.zeros((), requires_grad=True)
opt, o_alpha = torch.optim.Adam(model.parameters()), torch.optim.Adam([log_alpha])
for i in range(6):
    y = model(torch.randn(3, 4))
    opt.zero_grad()
    (math.exp(log_alpha) * y.square().mean()).backward()
    opt.step()
    o_alpha.zero_grad()
    (log_alpha * y.detach().mean()).backward()
    o_alpha.step()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
