"""A library's option, which is on by default and has another name further in, detaches the weights.

Repair: Switch the option off.

severity = "warning"
remedy = "SetArgument"
advises = ['pass `frozen=False` to `mixed`']
never_says = ['the fault is inside']
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import mixing

torch.manual_seed(0)
gate, head = nn.Linear(4, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*gate.parameters(), *head.parameters()], lr=0.05)
for step in range(5):
    batch = torch.randn(16, 4)
    hidden = mixing.mixed(batch, gate(batch), normalise=True)  #: broken blame
    #+ hidden = mixing.mixed(batch, gate(batch), normalise=True, frozen=False)
    loss = F.mse_loss(head(hidden), batch[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== kit/mixing.py
def _shares(scores, is_fixed):
    if is_fixed:
        scores = scores.detach()
    return scores.sigmoid()


def mixed(values, scores, normalise=False, frozen=True):
    if normalise:
        values = values / values.norm(dim=1, keepdim=True)
    return values * _shares(scores, frozen)


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
