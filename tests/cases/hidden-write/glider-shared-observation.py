"""The policy's input is torch.from_numpy of the environment's own array, which step() changes in place. The first
layer saved it, so all of an episode's weight gradients use the final state.

Repair: Copy the observation into a new tensor.

names = ["self.state", "state", "observation"]
"""

import numpy as np
import torch
import torch.nn as nn


class Glider:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        self.state = self.rng.normal(size=2).astype(np.float32)
        return self.state

    def step(self, action):
        height, climb = self.state
        self.state += np.array([0.3 * climb, 0.3 * (action - 1) - 0.1 * height], dtype=np.float32)  #: blame
        return self.state, -abs(float(self.state[0]))


def play(env, policy, horizon=8):
    observation = env.reset()
    log_probs, rewards = [], []
    for _ in range(horizon):
        logits = policy(torch.from_numpy(observation).unsqueeze(0))  #: broken
        #+ logits = policy(torch.tensor(observation).unsqueeze(0))
        choice = torch.distributions.Categorical(logits=logits)
        action = choice.sample()
        observation, reward = env.step(action.item())
        log_probs.append(choice.log_prob(action))
        rewards.append(reward)
    return torch.cat(log_probs), torch.tensor(rewards).flip(0).cumsum(0).flip(0)


torch.manual_seed(42)
env = Glider(42)
policy = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 3))
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)
for episode in range(8):
    log_probs, returns = play(env, policy)
    loss = -(log_probs * (returns - returns.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
