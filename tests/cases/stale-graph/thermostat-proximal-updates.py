"""The advantages are computed from the critic with recording on and kept in the rollout. Each update epoch
back-propagates into that one critic pass.

Repair: Detach the baseline.

error = "Trying to backward through the graph a second time"
names = ["advantages", "rollout.advantages", "baseline"]
"""

from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F


@dataclass
class Rollout:
    states: torch.Tensor
    actions: torch.Tensor
    log_probs: torch.Tensor
    rewards: torch.Tensor
    advantages: torch.Tensor


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 3))
        self.critic = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 1))

    def policy(self, states):
        return torch.distributions.Categorical(logits=self.actor(states))


def collect(agent, count=32):
    states = torch.randn(count, 3)
    with torch.no_grad():
        policy = agent.policy(states)
        actions = policy.sample()
        log_probs = policy.log_prob(actions)
    rewards = -(states[:, 0] + actions - 1).abs()
    baseline = agent.critic(states).squeeze(1)  #: broken blame
    #+ baseline = agent.critic(states).squeeze(1).detach()
    return Rollout(states, actions, log_probs, rewards, rewards - baseline)  #: blame


def improve(agent, optimizer, rollout, epochs=3):
    for _ in range(epochs):
        ratio = (agent.policy(rollout.states).log_prob(rollout.actions) - rollout.log_probs).exp()
        gain = torch.min(ratio * rollout.advantages, ratio.clamp(0.8, 1.2) * rollout.advantages)  #: blame
        loss = -gain.mean() + 0.5 * F.mse_loss(agent.critic(rollout.states).squeeze(1), rollout.rewards)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


torch.manual_seed(8)
agent = Agent()
optimizer = torch.optim.Adam(agent.parameters(), lr=3e-3)
for _ in range(4):
    last = improve(agent, optimizer, collect(agent))
print(f"final {last:.6f}")
