"""Rebinding a local name leaves the agent's list full.

Repair: Empty the list.

error = "Trying to backward through the graph a second time"
"""

import torch
from torch import nn

torch.manual_seed(0)
agent = nn.Linear(4, 1)
agent.picks, agent.gains = [], []
opt = torch.optim.SGD(agent.parameters(), lr=0.1)


def learn():
    picks = agent.picks
    weights = []
    for gain in agent.gains[::-1]:
        weights.insert(0, gain)
    loss = torch.stack(
        [pick * weight for pick, weight in zip(picks, weights, strict=False)]
    ).sum()  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()
    del agent.gains[:]
    picks = []  #: broken
    #+ picks.clear()
    return loss


for episode in torch.randn(5, 3, 4):
    for x in episode:
        agent.picks.append(agent(x).tanh())
        agent.gains.append(1.0)
    loss = learn()
print(f"final {loss.item():.6f}")
