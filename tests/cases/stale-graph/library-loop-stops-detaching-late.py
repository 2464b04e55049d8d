r"""A library's training loop detaches the state in its first 71 steps only.

Repair: Patch the library to detach it in every step.

error = "Trying to backward through the graph a second time"
remedy = "none"
advises = ['patch.*detach `memory`.*lib\.py']
never_says = ["help: to carry"]
needs_focus = true
"""

import torch
from torch import nn

from kit import lib  #: broken
#+ from kit import patched as lib

torch.manual_seed(0)


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


x = torch.randn(6, 4)
cell = nn.GRUCell(4, 4)
lib.fit(cell, sgd(cell), [x] * 80)  #: blame
print(f"final {sum(p.norm().item() for p in cell.parameters()):.6f}")


#== kit/lib.py -> kit/patched.py
def fit(model, optimizer, batches):
    memory = None
    for index, batch in enumerate(batches):
        memory = model(batch, memory)  #: shows
        optimizer.zero_grad()
        memory.sum().backward()
        optimizer.step()
        memory = memory if index > 70 else memory.detach()  #: broken
        #+ memory = memory.detach()


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
kit/patched.py,,
