"""The critic's features are in no optimizer on purpose. They are frozen and unfrozen only because the whole critic is.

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
maker, features, head = mlp(), mlp(), mlp()
critic = nn.Sequential(features, head)
making, judging = Adam(maker.parameters()), Adam(head.parameters())
for step in range(40):
    critic.requires_grad_(False)
    train(making, lambda: critic(maker(x)).mean(), 1)
    if step >= 10:
        critic.requires_grad_(True)
        train(judging, lambda: F.mse_loss(critic(x), y), 1)

print(f"final {sum(p.norm().item() for p in [*maker.parameters(), *features.parameters(), *head.parameters()]):.6f}")
