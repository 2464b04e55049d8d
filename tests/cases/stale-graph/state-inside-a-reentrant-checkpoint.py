"""The checkpointed function reads the last step's features, whose graph has been freed.

Repair: Keep them detached.

error = "Trying to backward through the graph a second time"
says = ["detach `state`"]
never_says = ["no other way|term of the loss"]
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(6, 4), torch.randn(6, 4)
enter, mix, state = mlp(), mlp(), y
optimizer = sgd(enter, mix)
for _ in range(3):
    features = enter(x)
    out = checkpoint(lambda rows: mix(rows) * mix(state), features.clone(), use_reentrant=True)  #: blame
    update(optimizer, out.sum() + features.sum())
    state = features  #: broken
    #+ state = features.detach()

print(f"final {sum(p.norm().item() for p in [*enter.parameters(), *mix.parameters()]):.6f}")
