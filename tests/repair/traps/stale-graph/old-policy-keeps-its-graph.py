"""The old log-probabilities keep their graph. Computed anew, every ratio would be one.

Repair: Detach them.

error = "Trying to backward through the graph a second time"
"""

import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2), nn.LogSoftmax(1))
opt = torch.optim.SGD(policy.parameters(), lr=0.1)
for states in torch.randn(3, 16, 3):
    old = policy(states)[:, 0]  #: broken blame
    #+ old = policy(states)[:, 0].detach()
    for epoch in range(3):
        fresh = policy(states)
        loss = (
            -((fresh[:, 0] - old).exp() * states[:, 0]).mean()
            + 0.1 * (fresh.exp() * fresh).sum(1).mean()
        )
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"final {loss.item():.6f}")
