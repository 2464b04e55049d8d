r"""The actor's loss uses the advantage with its graph, and so frees the graph that the critic's loss needs.

Repair: Detach the advantage in the actor's loss.

error = "Trying to backward through the graph a second time"
advises = ['`advantage\.detach\(\)`']
never_says = ["is right"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


x, y = torch.randn(6, 4), torch.randn(6, 4)
actor, critic = mlp(), mlp()
optimizers = sgd(actor), sgd(critic)
advantage = y - critic(x)
first, second = (actor(x) * advantage).sum(), advantage.square().sum()  #: broken
#+ first, second = (actor(x) * advantage.detach()).sum(), advantage.square().sum()
first.backward()  #: blame
second.backward()
print(f"final {critic[0].weight.grad.norm().item():.6f}")
