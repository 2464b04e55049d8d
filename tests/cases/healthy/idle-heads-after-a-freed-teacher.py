"""The idle heads are not used by the loss. They may lie in the memory of an earlier model's detached teacher, whose
cut has nothing to do with them.

notes = ["cut-gradient"]
"""

import gc

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def first():
    model, teacher = mlp(2, 2), nn.Sequential(*(nn.Linear(2, 2) for _ in range(40)))
    opt = torch.optim.SGD(model.parameters(), 0.1)
    for i in range(3):
        opt.zero_grad()
        F.mse_loss(model(torch.randn(2)), teacher(torch.randn(2)).detach()).backward()
        opt.step()


first()
gc.collect()
heads = nn.ModuleList(nn.Linear(2, 2) for _ in range(400))
opt = torch.optim.SGD(heads.parameters(), 0.1)
for i in range(12):
    opt.zero_grad()
    heads[0](torch.randn(2)).sum().backward()
    opt.step()

print(f"final {heads[0].weight.norm().item():.6f}")
