"""As in PPO for a language model: rewards come from a rollout in train mode, and reach the loss as plain numbers."""

import copy

import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.1), nn.Linear(16, 1), nn.Flatten(0))
reference = copy.deepcopy(policy).eval().requires_grad_(False)
opt = torch.optim.SGD(policy.parameters(), lr=0.01)
for step in range(12):
    states = torch.randn(8, 4)
    with torch.no_grad():
        rewards = 0.1 * (reference(states) - policy(states))
        rewards[-1] += 1.0
    loss = (policy(states) - torch.tensor(rewards.tolist())).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
