"""The weight's name is bound to its normalised value, so each step builds on the last step's graph.

Repair: Give the normalised value a name of its own.

error = "Trying to backward through the graph a second time"
remedy = "Recompute"
says = ["no other way to the loss"]
never_says = ["to carry the values on"]
"""

import torch

torch.manual_seed(0)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x = torch.randn(6, 4)
direction = torch.ones(4, requires_grad=True)
optimizer = torch.optim.SGD([direction], 0.1)
for _ in range(4):
    direction = direction / direction.norm()  #: broken blame
    update(optimizer, (x @ direction).square().mean())  #: broken
    #+ unit = direction / direction.norm()
    #+ update(optimizer, (x @ unit).square().mean())

print(f"final {(x @ direction / direction.norm()).square().mean().item():.6f}")
