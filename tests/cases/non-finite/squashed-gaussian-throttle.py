"""As the states widen, tanh rounds to exactly 1 for some sample and the change-of-variables term takes the
logarithm of zero.

Repair: Use the stable softplus form of the correction.

names = ["correction", "action", "log_prob"]
"""

import math

import torch
import torch.nn as nn
#+ import torch.nn.functional as F


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 16), nn.ReLU())
        self.mean = nn.Linear(16, 1)
        self.log_std = nn.Linear(16, 1)

    def forward(self, state):
        hidden = self.body(state)
        log_std = self.log_std(hidden).clamp(-5, 2)
        noise = torch.randn_like(log_std)
        raw = self.mean(hidden) + log_std.exp() * noise
        action = torch.tanh(raw)
        gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
        correction = torch.log(1 - action.pow(2))  #: broken blame
        #+ correction = 2 * (math.log(2) - raw - F.softplus(-2 * raw))
        return action, (gaussian - correction).sum(1)


def action_value(state, action):
    return -(action[:, 0] - torch.tanh(state[:, 0])).square()


torch.manual_seed(36)
actor = Actor()
optimizer = torch.optim.Adam(actor.parameters(), lr=1e-3)
for update in range(24):
    top_speed = 1.0 + 0.6 * update
    state = top_speed * torch.randn(32, 3)
    action, log_prob = actor(state)
    loss = (0.05 * log_prob - action_value(state, action)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
