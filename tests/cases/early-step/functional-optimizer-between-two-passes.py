"""A functional optimizer changes the weights between two backward passes of one forward pass.

Repair: Update once, after both.

error = "modified by an inplace operation"
# Computing the second loss again after the first update is sound too.
other_losses = [2.070666]
"""

import torch
from torch import nn
from torch.optim.sgd import sgd

torch.manual_seed(0)

sgd = torch.optim.functional.sgd if hasattr(torch.optim, "functional") else sgd
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
weights = list(model.parameters())
settings = dict(weight_decay=0, momentum=0, lr=0.1, dampening=0, nesterov=False, maximize=False)
settings |= dict(foreach=True, fused=False)
#| settings |= dict(foreach=False, fused=False)


@torch.no_grad()
def update():
    sgd(weights, [each.grad for each in weights], [None] * 4, **settings)  #: blame
    model.zero_grad()


for batch in torch.randn(4, 8, 4):
    first, second = model(batch).square().mean(), model(-batch).abs().mean()
    first.backward()
    update()  #: broken
    second.backward()
    update()

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
