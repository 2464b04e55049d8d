r"""The network is made of copies of a block whose in-place dropout overwrites the result of the sigmoid.

Repair: Build the dropout with `inplace=False`.

error = "modified by an inplace operation"
says = ['Dropout\(0.5, inplace=True\)', "inplace=False"]
"""

import copy

import torch
from torch import nn

torch.manual_seed(0)


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x = torch.randn(6, 4)
block = nn.Sequential(
    nn.Linear(4, 4),
    nn.Sigmoid(),
    nn.Dropout(0.5, inplace=True),  #: broken blame
    #+ nn.Dropout(0.5, inplace=False),
)
net = nn.Sequential(*(copy.deepcopy(block) for _ in range(2)))
update(sgd(net), net(x).sum())
print(f"final {sum(p.norm().item() for p in [*block.parameters(), *net.parameters()]):.6f}")
