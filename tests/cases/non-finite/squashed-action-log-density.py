"""tanh saturates to exactly one and the change-of-variables term takes log(0).

Repair: Add an epsilon.

names = ["correction", "action"]
"""

import torch
from torch import nn

torch.manual_seed(15)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Linear(3, 2)

    def forward(self, state):
        noise = torch.randn(len(state), 2)
        action = torch.tanh(self.mean(state) + 0.3 * noise)
        correction = torch.log(1 - action.pow(2))  #: broken blame
        #+ correction = torch.log(1 - action.pow(2) + 1e-6)
        return action, (-0.5 * noise**2 - correction).sum(1)


policy = Policy()
opt = torch.optim.Adam(policy.parameters(), lr=0.01)
for t in range(30):
    state = torch.randn(16, 3) * (1 + t)
    action, logp = policy(state)
    loss = (0.1 * logp - action[:, 0]).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
