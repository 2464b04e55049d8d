"""The clip covers both networks. It comes after the generator's update, and is there for the critic's.

notes = ["bad-clip"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
maker, critic = mlp(), mlp(4, 1)
first, second = Adam(maker.parameters()), Adam(critic.parameters())
for _ in range(8):
    first.zero_grad()
    second.zero_grad()
    F.mse_loss(maker(x), y).backward()
    critic(x).square().mean().backward()
    first.step()
    clip_grad_norm_([*maker.parameters(), *critic.parameters()], 1.0)
    second.step()

print(f"final {sum(p.norm().item() for p in [*maker.parameters(), *critic.parameters()]):.6f}")
