"""On the steps where the actor trains, its loss is computed through the critic before the critic is updated.

Repair: Compute the actor's loss after the critic's update.

error = "modified by an inplace operation"
names = ["self.critic", "critic.2.weight"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(16)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Agent:
    def __init__(self):
        self.actor, self.critic = mlp(3, 1), mlp(4, 1)
        self.actor_opt, self.critic_opt = (
            torch.optim.Adam(self.actor.parameters()),
            torch.optim.Adam(self.critic.parameters()),
        )

    def q(self, s, a):
        return self.critic(torch.cat([s, a], 1))

    @staticmethod
    def descend(optimizer, objective):
        optimizer.zero_grad()
        objective.backward()
        optimizer.step()  #: blame

    def learn(self, t, s, a):
        critic_loss = F.mse_loss(self.q(s, a), -(a - s[:, :1]).square())
        due = t > 60 and t % 2 == 0
        actor_loss = -self.q(s, self.actor(s)).mean() if due else None  #: broken
        self.descend(self.critic_opt, critic_loss)  #: blame
        if due:
            #+ actor_loss = -self.q(s, self.actor(s)).mean()
            self.descend(self.actor_opt, actor_loss)
        return critic_loss


agent = Agent()
for t in range(70):
    loss = agent.learn(t, torch.randn(8, 3), torch.randn(8, 1))

print(f"final {loss.item():.6f}")
