"""The critic is updated between the forward and the backward pass of a loss that is used only under a condition.

Repair: Compute that loss after the update.

error = "modified by an inplace operation"
advises = ["^.*new forward pass", "skipped"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


x, y = torch.randn(6, 4), torch.randn(6, 4)
maker, critic = mlp(), mlp()
optimizer, score = sgd(critic), critic(maker(x)).sum()  #: broken
#+ optimizer = sgd(critic)
critic(y).sum().backward()
optimizer.step()  #: blame
if len(x):
    score.backward()  #: broken
    #+ critic(maker(x)).sum().backward()

print(f"final {sum(p.norm().item() for p in [*maker.parameters(), *critic.parameters()]):.6f}")
