"""REINFORCE needs sample(), not rsample(): the gradient comes from log_prob. The baseline enters the advantage as a
number on purpose and has its own loss, and the saved graphs are dropped after each episode.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal

torch.manual_seed(3)


class Controller(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(1, 8), nn.Tanh())
        self.mean, self.value = nn.Linear(8, 1), nn.Linear(8, 1)
        self.log_std = nn.Parameter(torch.zeros(1))
        self.saved = []

    def act(self, position):
        hidden = self.body(torch.tensor([position]))
        distribution = Normal(self.mean(hidden), self.log_std.exp())
        action = distribution.sample()
        self.saved.append((distribution.log_prob(action), self.value(hidden)))
        return action.item()


controller = Controller()
optimizer = torch.optim.Adam(controller.parameters(), lr=1e-2)
for episode in range(10):
    position, rewards = 1.0, []
    for _ in range(4 + episode):
        position += 0.2 * controller.act(position)
        rewards.append(-abs(position))
    loss = 0
    for t, (log_prob, value) in enumerate(controller.saved):
        gain = sum(rewards[t:])
        loss = loss - log_prob * (gain - value.item()) + F.smooth_l1_loss(value, torch.tensor([gain]))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    del controller.saved[:]
print(f"final {loss.item():.6f}")
