"""One rollout leaves a last minibatch of a single sample, whose standard deviation is NaN. That step ruins the
weights, and the crash comes one rollout later when the action distribution validates its logits.

Repair: Normalise the advantages only when the minibatch has more than one sample.

error = "to satisfy the constraint"
names = ["advantage"]
"""

import torch
import torch.nn as nn
from torch.distributions import Categorical


class Agent:
    def __init__(self):
        self.policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 3))
        self.optimizer = torch.optim.Adam(self.policy.parameters(), lr=1e-2)

    def distribution(self, states):
        return Categorical(logits=self.policy(states))

    @torch.no_grad()
    def collect(self, length):
        states = torch.randn(length, 4)
        choice = self.distribution(states)
        actions = choice.sample()
        rewards = states.gather(1, actions[:, None]).squeeze(1)
        return states, actions, choice.log_prob(actions), rewards

    def surrogate(self, states, actions, old_log_probs, advantage):
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)  #: broken blame
        #+ if len(advantage) > 1:
            #+ advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = (self.distribution(states).log_prob(actions) - old_log_probs).exp()
        return -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()

    def update(self, rollout, batch_size=16):
        for index in torch.randperm(len(rollout[0])).split(batch_size):
            loss = self.surrogate(*(column[index] for column in rollout))
            self.optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.policy.parameters(), 0.5)
            self.optimizer.step()
        return loss.item()

    def learn(self, episode_lengths):
        for length in episode_lengths:
            last = self.update(self.collect(length))
        return last


torch.manual_seed(0)
print(f"final {Agent().learn([40, 44, 52, 46, 49, 58, 60]):.6f}")
