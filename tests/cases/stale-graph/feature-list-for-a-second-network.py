r"""The second network is trained on a list of features whose graphs the first update has freed.

Repair: Detach each of them.

error = "Trying to backward through the graph a second time"
remedy = "DetachValue"
advises = ["each .*`features`"]
never_says = ['features\.detach']
"""

import torch
from torch import nn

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
first, second = mlp(), mlp(8)
one, other = sgd(first), sgd(second)
features = [first(x), first(y)]
update(one, features[0].sum() + features[1].sum())
update(other, second(torch.cat(features, 1)).sum())  #: broken blame
#+ update(other, second(torch.cat([each.detach() for each in features], 1)).sum())
print(f"final {sum(p.norm().item() for p in [*first.parameters(), *second.parameters()]):.6f}")
