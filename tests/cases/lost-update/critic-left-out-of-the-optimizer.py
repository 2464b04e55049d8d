"""The critic has a term of its own in the loss, but is in no optimizer.

Repair: Give its weights to the optimizer.

severity = "warning"
advises = ["`opt`"]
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
actor, critic = mlp(), mlp(4, 1)
opt = Adam(actor.parameters())  #: broken blame
#+ opt = Adam([*actor.parameters(), *critic.parameters()])
train(opt, lambda: F.mse_loss(actor(x), y) + 0.5 * critic(x).square().mean())
print(f"final {sum(p.norm().item() for p in [*actor.parameters(), *critic.parameters()]):.6f}")
