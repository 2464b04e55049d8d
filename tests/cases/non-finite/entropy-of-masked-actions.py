"""Forbidden actions have a probability of exactly zero, and the hand-written entropy takes its logarithm: 0 * -inf
is NaN.

Repair: Clamp the probabilities before the logarithm.

names = ["probabilities", "entropy"]
"""

import torch
from torch import nn

torch.manual_seed(18)
policy = nn.Linear(5, 4)
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)


def objective(states, legal):
    probabilities = policy(states).masked_fill(~legal, -1e9).softmax(1)
    entropy = -(probabilities * probabilities.log()).sum(1)  #: broken blame
    #+ entropy = -(probabilities * probabilities.clamp_min(1e-12).log()).sum(1)
    payoff = (probabilities * states[:, :4]).sum(1)
    return -(payoff + 0.01 * entropy).mean()


for step in range(10):
    legal = torch.ones(12, 4, dtype=torch.bool)
    if step >= 4:
        legal[::3, 3] = False
    loss = objective(torch.randn(12, 5), legal)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
