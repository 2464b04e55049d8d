"""The teacher gets gradients that nothing uses, and is in no optimizer on purpose.

notes = ["lost-update"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
teacher, student = mlp(), mlp()
train(Adam(student.parameters()), lambda: F.mse_loss(student(x), y) + F.mse_loss(student(x), teacher(x)))
print(f"final {sum(p.norm().item() for p in [*teacher.parameters(), *student.parameters()]):.6f}")
