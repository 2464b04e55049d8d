"""The fixed model gets gradients only because its input is differentiated.

notes = ["lost-update"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30, after=lambda: None):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()
        after()


x, y = torch.randn(16, 4), torch.randn(16, 4)
model, judge = mlp(), mlp()


def explain():
    image = x.clone().requires_grad_()
    judge(image).sum().backward()
    return image.grad.abs()


train(Adam(model.parameters()), lambda: F.mse_loss(model(x), y), after=explain)
print(f"final {sum(p.norm().item() for p in [*model.parameters(), *judge.parameters()]):.6f}")
