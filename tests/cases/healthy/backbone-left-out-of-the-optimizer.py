"""Only the head is trained, on purpose, though the backbone's weights still require gradients.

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
backbone, head = mlp(), mlp()
train(Adam(head.parameters()), lambda: F.mse_loss(head(backbone(x)), y))
print(f"final {sum(p.norm().item() for p in [*backbone.parameters(), *head.parameters()]):.6f}")
