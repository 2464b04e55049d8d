"""The buffer comes from torch.empty and is never filled completely, but only rows that have been written are
sampled. Indexing copies them, so later writes touch nothing saved.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(41)


class Ring:
    def __init__(self, capacity=500):
        self.states = torch.empty(capacity, 4)
        self.rewards = torch.FloatTensor(capacity)
        self.actions = torch.empty(capacity, dtype=torch.long)
        self.size = 0

    def add(self, state, action, reward):
        self.states[self.size].copy_(state)
        self.actions[self.size] = action
        self.rewards.numpy()[self.size] = reward
        self.size += 1

    def sample(self, count):
        rows = torch.randint(self.size, (count,))
        return self.states[rows], self.actions.index_select(0, rows), self.rewards[:self.size][rows]


values = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 2))
optimizer = torch.optim.Adam(values.parameters(), lr=1e-2)
ring = Ring()
for state in torch.randn(25, 4):
    action = values(state).argmax().item()
    ring.add(state, action, state[action].item())
    if ring.size >= 5:
        states, actions, rewards = ring.sample(8)
        loss = F.mse_loss(values(states).gather(1, actions[:, None])[:, 0], rewards)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final {loss.item():.6f}")
