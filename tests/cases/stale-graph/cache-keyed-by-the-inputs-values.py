"""The cached result belongs to the first round's input. Later inputs have the same values, but are other tensors.

Repair: Take the cache out.

error = "Trying to backward through the graph a second time"
says = ["earlier iteration's input"]
never_says = ["is right|pass `retain_graph"]
"""

import torch

torch.manual_seed(0)

x = torch.randn(6, 4)
solved = {}


def response(gains, signal):
    key = tuple(gains.tolist())  #: broken
    if key not in solved:  #: broken
        solved[key] = (gains * gains).exp()  #: broken blame
    return (solved[key] * signal).sum()  #: broken
    #+ return ((gains * gains).exp() * signal).sum()


for signal in x:
    gains = torch.full((4,), 0.5, requires_grad=True)
    (response(gains, signal) + gains.sum()).backward()

print(gains.grad)
