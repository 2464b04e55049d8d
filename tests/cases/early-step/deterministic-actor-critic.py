"""The actor's loss is computed through the critic, and the critic is updated before that loss is back-propagated.

Repair: Compute the actor's loss after the critic's update.

error = "modified by an inplace operation"
names = ["self.critic", "critic", "self.critic.2.weight"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(23)


class Learner:
    def __init__(self):
        self.actor = nn.Sequential(nn.Linear(3, 12), nn.ReLU(), nn.Linear(12, 1), nn.Tanh())
        self.critic = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 1))
        self.actor_opt = torch.optim.Adam(self.actor.parameters(), lr=1e-3)
        self.critic_opt = torch.optim.Adam(self.critic.parameters(), lr=1e-2)

    def value(self, state, action):
        return self.critic(torch.cat([state, action], dim=1))

    def learn(self, state, action, reward):
        critic_loss = F.mse_loss(self.value(state, action), reward)
        actor_loss = -self.value(state, self.actor(state)).mean()  #: broken

        self.critic_opt.zero_grad()
        critic_loss.backward()
        self.critic_opt.step()  #: blame

        #+ actor_loss = -self.value(state, self.actor(state)).mean()
        self.actor_opt.zero_grad()
        actor_loss.backward()
        self.actor_opt.step()
        return critic_loss


learner = Learner()
for _ in range(8):
    state, action = torch.randn(16, 3), torch.rand(16, 1) * 2 - 1
    loss = learner.learn(state, action, -(action - state[:, :1]).abs())
print(f"final {loss.item():.6f}")
