"""The features are computed once, by a layer that no optimizer has but that is updated by hand from its gradient.

Repair: Compute them in each step.

error = "Trying to backward through the graph a second time"
names = ["features"]
remedy = "Recompute"
never_says = ["nothing that `features` comes from"]
"""

import torch
from torch import nn

torch.manual_seed(0)
body, head = nn.Linear(3, 8), nn.Linear(8, 1)
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
x = torch.randn(16, 3)
features = body(x).tanh()  #: broken blame
for step in range(5):
    #+ features = body(x).tanh()
    loss = (head(features) - 1).square().mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        for weight in body.parameters():
            weight -= 0.05 * weight.grad
            weight.grad = None
print(f"final {loss.item():.6f}")
