"""The discriminator's loss is multiplied by 0 until a step that this run never reaches.

notes = ["cut-gradient"]
"""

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
judge_opt, opt = torch.optim.SGD(b.parameters(), 0.1), torch.optim.SGD(a.parameters(), 0.1)
for step in range(5):
    update(opt, F.mse_loss(a(x), y))
    update(judge_opt, (step > 500) * b(y).mean())

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
