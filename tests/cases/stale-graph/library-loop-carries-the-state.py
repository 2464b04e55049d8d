r"""A library's training loop carries the state of the user's model, with its graph, into the next step.

Repair: Patch the library to detach it.

error = "Trying to backward through the graph a second time"
remedy = "none"
advises = ['patch.*detach `memory`.*lib\.py']
never_says = ["help: to carry"]
"""

import torch
from torch import nn

from kit import lib  #: broken
#+ from kit import patched as lib

torch.manual_seed(0)


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


x, y = torch.randn(6, 4), torch.randn(6, 4)


class Cell(nn.GRUCell):
    def forward(self, rows, before):
        return super().forward(rows, before)


cell = Cell(4, 4)
lib.fit(cell, sgd(cell), [x, y, x])  #: blame
print(f"final {sum(p.norm().item() for p in cell.parameters()):.6f}")


#== kit/lib.py -> kit/patched.py
def fit(model, optimizer, batches):
    memory = None
    for batch in batches:
        memory = model(batch, memory)  #: shows
        optimizer.zero_grad()
        memory.sum().backward()
        optimizer.step()
        #+ memory = memory.detach()


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
kit/patched.py,,
