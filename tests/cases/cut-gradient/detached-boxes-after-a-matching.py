"""The predicted places are detached in one term. The matching under `no_grad` is right: it gives only indices.

Repair: Remove the detach.

severity = "warning"
"""

import torch
from torch import nn

torch.manual_seed(0)


@torch.no_grad()
def assign(places, wanted):
    return torch.as_tensor(torch.cdist(wanted, places).numpy().argmin(1))


placer = nn.Linear(5, 2)
opt = torch.optim.SGD(placer.parameters(), 0.1)
for x, wanted in zip(torch.randn(6, 2, 6, 5), torch.rand(6, 3, 2)):
    first, second = placer(x).sigmoid()
    second = second.detach()  #: broken blame
    loss = sum((places[assign(places, wanted)] - wanted).abs().sum() for places in (first, second))
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
