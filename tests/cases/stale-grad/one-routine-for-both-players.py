"""The hider's pass also fills the seeker's gradients, which the seeker's update then applies. Both passes are made
by the same line.

Repair: Clear before the pass.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
hider, seeker = nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))


def descend(loss, optimizer):
    #+ optimizer.zero_grad()
    loss.backward()  #: blame
    optimizer.step()
    optimizer.zero_grad()  #: broken blame


def hiding(rows):
    return -seeker(hider(rows)).mean()


def seeking(rows):
    return (seeker(hider(rows).detach()) + 1).square().mean() + (seeker(rows) - 1).square().mean()


players = {hiding: torch.optim.SGD(hider.parameters(), 0.05), seeking: torch.optim.SGD(seeker.parameters(), 0.05)}
for rows in torch.randn(12, 16, 3):
    for objective, optimizer in players.items():
        loss = objective(rows)
        descend(loss, optimizer)  #: blame
print(f"final {loss.item():.6f}")
