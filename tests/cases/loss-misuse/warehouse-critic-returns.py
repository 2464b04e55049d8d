"""The critic gives [N, 1] and the returns are [N], so their difference is [N, N]. Each value is trained against
every return, and the critic learns only the mean.

Repair: Squeeze the critic's last dimension.

names = ["values", "returns", "gap"]
"""

import torch
import torch.nn as nn

DISCOUNT = 0.6


def rollout(length):
    stock = torch.randn(3)
    states, rewards = [], []
    for _ in range(length):
        states.append(stock)
        rewards.append(stock[0].item() - 0.5 * abs(stock[1].item()))
        stock = 0.8 * stock + 0.3 * torch.randn(3)
    future, returns = 0.0, []
    for reward in reversed(rewards):
        future = reward + DISCOUNT * future
        returns.insert(0, future)
    return torch.stack(states), torch.tensor(returns)


def collect(episodes):
    states, returns = zip(*(rollout(6) for _ in range(episodes)))
    return torch.cat(states), torch.cat(returns)


def value_loss(critic, states, returns):
    values = critic(states)  #: broken blame
    #+ values = critic(states).squeeze(-1)
    gap = returns - values  #: blame
    return 0.5 * gap.pow(2).mean()


torch.manual_seed(0)
critic = nn.Sequential(nn.Linear(3, 24), nn.Tanh(), nn.Linear(24, 1))
optimizer = torch.optim.Adam(critic.parameters(), lr=2e-2)
for _ in range(12):
    states, returns = collect(10)
    for _ in range(4):
        optimizer.zero_grad()
        value_loss(critic, states, returns).backward()
        optimizer.step()

states, returns = collect(40)
with torch.no_grad():
    print(f"final {(critic(states).flatten() - returns).pow(2).mean().item():.6f}")
