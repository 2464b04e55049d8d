"""Bootstrapped value targets are computed with gradients on and reused over several epochs. With retain_graph=True
the second epoch goes back through a graph whose weights have been updated.

Repair: Detach the targets and remove retain_graph=True.

error = "modified by an inplace operation"
names = ['rollout["target"]', "target"]
"""

import torch
from torch import nn

torch.manual_seed(45)
critic = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1), nn.Flatten(0))
optimizer = torch.optim.Adam(critic.parameters(), lr=3e-3)


def collect(length=20):
    states = torch.randn(length + 1, 3)
    rewards = -states[:-1].square().sum(1)
    target = rewards + 0.95 * critic(states[1:])  #: broken blame
    #+ target = rewards + 0.95 * critic(states[1:]).detach()
    return {"state": states[:-1], "target": target}  #: blame


def fit(rollout, epochs=3):
    for _ in range(epochs):
        loss = (critic(rollout["state"]) - rollout["target"]).square().mean()  #: blame
        optimizer.zero_grad()
        loss.backward(retain_graph=True)  #: broken
        #+ loss.backward()
        optimizer.step()
    return loss


for iteration in range(3):
    loss = fit(collect())
print(f"final {loss.item():.6f}")
