"""`response` is computed from the first round's input, and used with each later one.

Repair: Compute it in every round.

error = "Trying to backward through the graph a second time"
says = ["earlier iteration's input"]
never_says = ["is right|pass `retain_graph"]
"""

import torch

torch.manual_seed(0)

for round in range(3):
    gains = torch.full((4,), 0.5, requires_grad=True)
    if round == 0:  #: broken
        response = gains.exp()  #: broken
    #+ response = gains.exp()
    (response * gains).sum().backward()  #: blame

print(gains.grad)
