"""One head is not used by the loss. The teacher's moving average reads its weights without a graph, which is no cut.

notes = ["cut-gradient"]
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
student = nn.ModuleList([a, b])
teacher = copy.deepcopy(student).requires_grad_(False)
for step in range(6):
    update(opt, F.mse_loss(a(x) + s, teacher[0](y)))
    for old, new in zip(teacher.parameters(), student.parameters()):
        old.data = 0.9 * old.data + 0.1 * new.data
        #| old.data.lerp_(new.detach(), 0.1)

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters(), *student.parameters()]):.6f}")
