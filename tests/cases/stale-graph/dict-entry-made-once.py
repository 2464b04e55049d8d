r"""An entry of the dict is computed from the weight before the loop, and is used in every step.

Repair: Compute the entry in every step.

error = "Trying to backward through the graph a second time"
says = ['`table\[key\]\.detach\(\)`']
never_says = ['`table\.detach|`table` again']
"""

import torch

torch.manual_seed(0)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


weight = torch.ones(2, requires_grad=True)
optimizer, key = torch.optim.SGD([weight], 0.1), "text"
table = {key: weight * weight}
for _ in range(3):
    #+ table[key] = weight * weight
    update(optimizer, (table[key] * weight).sum())  #: blame

print(weight.tolist())
