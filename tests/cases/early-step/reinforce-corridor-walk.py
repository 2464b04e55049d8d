"""All of an episode's log-probabilities are computed first, but the optimizer is stepped after each one's backward
pass, so the remaining ones refer to old weights.

Repair: Accumulate gradients over the episode and step once.

error = "modified by an inplace operation"
names = ["policy", "policy.2.weight", "policy[2].weight"]
"""

import torch
import torch.nn as nn
from torch.distributions import Categorical

torch.manual_seed(26)
LENGTH, GAMMA = 5, 0.9
policy = nn.Sequential(nn.Linear(LENGTH, 12), nn.ReLU(), nn.Linear(12, 2))
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)


def run_episode():
    position, trace = 0, []
    for _ in range(8):
        obs = torch.zeros(1, LENGTH)
        obs[0, position] = 1.0
        dist = Categorical(logits=policy(obs))
        move = dist.sample()
        position = max(0, position + 2 * move.item() - 1)
        done = position == LENGTH - 1
        trace.append((dist.log_prob(move), 1.0 if done else -0.1))
        if done:
            break
    return trace


def learn(trace):
    future = 0.0
    #+ optimizer.zero_grad()
    for logp, reward in reversed(trace):
        future = reward + GAMMA * future
        loss = -logp.sum() * future
        optimizer.zero_grad()  #: broken
        loss.backward()
        optimizer.step()  #: broken blame
    #+ optimizer.step()
    return loss.item()


for episode in range(6):
    last = learn(run_episode())
print(f"final {last:.6f}")
