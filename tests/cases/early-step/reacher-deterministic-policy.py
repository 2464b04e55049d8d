"""The actor's loss is computed through the critic, and the critic is stepped before that loss is back-propagated.

Repair: Compute the actor's loss after the critic's update.

error = "modified by an inplace operation"
names = ["self.critic", "critic", "critic.2.weight", "self.critic_opt"]
"""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs))


class Agent:
    def __init__(self):
        self.actor, self.critic = mlp(2, 2), mlp(4, 1)
        self.target_actor, self.target_critic = copy.deepcopy(self.actor), copy.deepcopy(self.critic)
        self.actor_opt = torch.optim.Adam(self.actor.parameters(), lr=1e-3)
        self.critic_opt = torch.optim.Adam(self.critic.parameters(), lr=3e-3)

    def learn(self, state, action, reward, after):
        with torch.no_grad():
            future = self.target_critic(torch.cat([after, self.target_actor(after).tanh()], 1))
        value_loss = F.mse_loss(self.critic(torch.cat([state, action], 1)), reward + 0.95 * future)
        policy_loss = -self.critic(torch.cat([state, self.actor(state).tanh()], 1)).mean()  #: broken

        self.critic_opt.zero_grad()
        value_loss.backward()
        self.critic_opt.step()  #: blame

        #+ policy_loss = -self.critic(torch.cat([state, self.actor(state).tanh()], 1)).mean()
        self.actor_opt.zero_grad()
        policy_loss.backward()
        self.actor_opt.step()
        self.blend_targets()
        return value_loss.item()

    @torch.no_grad()
    def blend_targets(self, tau=0.01):
        for live, target in ((self.actor, self.target_actor), (self.critic, self.target_critic)):
            for p, q in zip(live.parameters(), target.parameters()):
                q.lerp_(p, tau)


torch.manual_seed(12)
agent = Agent()
for _ in range(10):
    state, action = torch.randn(32, 2), 2 * torch.rand(32, 2) - 1
    after = state + 0.2 * action
    last = agent.learn(state, action, -after.norm(dim=1, keepdim=True), after)
print(f"final {last:.6f}")
